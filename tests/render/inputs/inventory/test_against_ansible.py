"""Real Ansible is the oracle: every case is rendered by it and by Keyturn."""

import base64
import json
import sys

import yaml

from keyturn.errors import InputError

VARIABLES = r"""
word: Hello
port: 5432
ratio: 1.5
flag: yes
nothing:
blank: ""
day: 2024-01-31
line: "one\n"
accents: "p\u00e4ss \U0001F511"
crlf: "a\r\nb"
names: [b, a, B, a]
db: {user: app, host: db.local, url: "pg://{{ db.user }}@{{ db.host }}", port: "{{ port }}", values: mine}
nested: {z: [1, {y: null, x: true}], a: "it's", day: 2024-01-31, text: "two\nlines\n"}
partly: {good: fine, bad: "{{ nowhere }}", mode: 0644}
chain: "{{ link }}!"
link: "{{ word | lower }}"
broken: "x{{ nowhere }}"
listed: "{{ names | map('upper') }}"
raw: !unsafe "{{ word }}"
raw_number: !unsafe 12
raw_list: !unsafe ["{{ word }}", {k: "{% x"}]
base: &base {a: 1, b: 2}
more: &more {b: 3, c: 4}
merged: {d: 0, <<: [*base, *more], a: 5}
keyed: {"{{ word }}": 1, 2: two}
backslash: '{{ "a\tb" }}'
overridden: low
range: wide
"""
EXTRA_VARS = (
    r"""a=1 b="two words" c={{ word | upper }} d='x=y' e=tab\there overridden=high f="it's" g=a"b c"d h=x\\y i=""",
    r'{"j": 7, "k": [true, null], "l": "{{ port }}", "m": "\ud83d\udd11\/", "n": {"__ansible_unsafe": "{{ x }}"}}',
    "{o: yes, p: !unsafe '{{ y }}'}",
    "from_env={{ lookup('env', 'KEYTURN_TEST') }} fallback={{ lookup('env', 'KEYTURN_UNSET', default='none') }}",
    "@extra.yml",
)
EXPRESSIONS = r"""
word ;; port ;; ratio ;; flag ;; day ;; line ;; accents ;; crlf ;; names ;; nested ;; db ;; db.url ;; db['values']
nothing ;; blank ;; chain ;; listed ;; raw ;; raw_number + 1 ;; raw_list ;; merged ;; keyed ;; keyed[2] ;; backslash
vaulted ;; vaulted_template ;; vaulted | length ;; [vaulted] ;; {'k': vaulted} | to_json ;; vaulted | b64encode
partly.good ;; partly.bad | default('d') ;; partly.bad is defined ;; broken | default('d') ;; broken is defined
nowhere.a.b | default('d') ;; nowhere | upper | d('d') ;; db.nowhere | default('d') ;; names[9] | default('d')
db[nowhere] | default('d') ;; blank | default('d', true) ;; nothing | default('d') ;; word | default(nowhere)
[a, b, c, d, e, f, g, h, i] ;; [j, k, l, m, n, o, p] ;; overridden ;; from_env ~ fallback ;; from_file
'a\nb' ;; "a\\b" ;; 'it\'s' ;; '{{ word }}' ;; word ~ nothing ;; word ~ names ;; (1, 2) ;; (1, 2) | string ;; 7 / 2
7 // 2 ;; 2 ** 70 ;; 1e3 ;; 'a' if false ;; 'a' if flag else nowhere ;; word[1:3] ;; names[-1] ;; names[::2]
word.upper() ;; '{}:{}'.format(word, port) ;; '%s-%05d' % (word, port) ;; db.get('user') ;; db.items() | list
word.split('l') ;; names + [1] ;; dict(a=1) ;; range ;; 'user' in db ;; nested.z.1.x ;; names | length
word | b64encode ;; accents | b64encode(encoding='utf-16-le') ;; '???>>>' | b64encode(urlsafe=true) ;; port | b64encode
names | b64encode ;; nothing | b64encode ;; 'SGk=' | b64decode ;; '/wCA' | b64decode
'SABpAA==' | b64decode('utf-16-le')
'/wCA' | b64decode | b64encode ;; 'S Gk=' | b64decode ;; accents | b64encode('latin-1')
'Pz8_' | b64decode(urlsafe=true)
nested | to_json ;; accents | to_json ;; accents | to_json(ensure_ascii=false) ;; nested | to_nice_json ;; raw | to_json
nested | to_nice_json(indent=2, sort_keys=false) ;; keyed | to_json ;; db | tojson ;; '{"a": [1.0, null]}' | from_json
nested | to_yaml ;; nested | to_nice_yaml ;; db | to_nice_yaml(indent=2, sort_keys=false) ;; word | to_yaml
accents | to_yaml ;; raw_list | to_yaml ;; (1, 2) | to_yaml ;; (word * 9 ~ ' ') * 4 | int ;; 'a: [1, yes]' | from_yaml
word | hash ;; word | hash('sha256') ;; port | md5 ;; accents | sha1 ;; word | checksum ;; word | mandatory
word | regex_replace('^(H)', '\1\1') ;; word | regex_replace('L', '_', ignorecase=true, count=1)
port | regex_replace('4')
word | regex_search('l+') ;; word | regex_search('x') ;; word | regex_search('(H)(?P<v>e)', '\1', '\g<v>')
word | regex_findall('(.)(l)') ;; 'a.b*c' | regex_escape ;; word is match('H') ;; word is search('L', ignorecase=true)
'Yes' | bool ;; 0 | bool ;; blank | bool ;; nothing | bool ;; flag | ternary('y', nowhere) ;; nothing | ternary(1, 2, 3)
base | combine(more) ;; [base, more] | combine ;; {'n': base} | combine({'n': more}, recursive=true)
base | dict2items
base | dict2items | items2dict ;; "it's" | quote ;; 'a b  c' | split ;; 'a,b' | split(',') ;; '/a/b' | basename
'/a/b' | dirname ;; names | unique ;; names | zip([1, 2]) ;; names | sort | join(',') ;; names | reverse ;; names | min
names | max ;; names | select('eq', 'a') ;; [db] | map(attribute='user') ;; [db] | selectattr('x', 'undefined') | length
[db] | map(attribute='x') | map('default', 1) ;; names | map('b64encode') | join ;; names | batch(3) ;; base | dictsort
base | items ;; word | urlencode ;; 'a b/&' | urlencode ;; base | urlencode ;; '<&>' | e ;; nested.text | indent(2)
' a ' | trim ;; word | replace('l', 'L') ;; '12x' | int ;; ratio | round ;; '%s!' | format(word) ;; [1, nothing] | join
word | ansible.builtin.b64encode ;; word is string ;; db is mapping ;; nothing is none ;; flag | string | lower
word | center(9) ;; names | first ;; [] | first | default('d') ;; [1, 2] | sum ;; vaulted is string
flag is sameas true
lookup('file', 'secrets/part.txt') ;; lookup('ansible.builtin.file', 'files/secrets/part.txt', rstrip=false)
lookup('template', 'files/secrets/part.txt') ;; lookup('file', 'secrets/locked.txt')
nowhere ;; broken ;; db.nowhere ;; [nowhere] ;; [nowhere] | string ;; nowhere | mandatory ;; nowhere is string ;; 1 / 0
partly | default('d') ;; word | nonsense ;; word.__class__ ;; nowhere ~ 'a'
"""
TEXTS = [
    *(
        body + end
        for body in ("plain", "{{ word }}", "{{ port }}", "a\r\n{{ line }}", "{% if flag %}\nx\n{% endif %}")
        for end in ("", "\n", "\n\n", "\r\n", "\r\n\r\n", "\r")
    ),
    "plain\r\nlines\r\n",
    "\ufeff{{ word }}\n",
    "{{ names }}\n",
    "{{ nothing }}{{ port }}\n",
    "{{ blank }}\n",
    "{{ nothing }}\n",
    "{# only #}\n",
    "a{# gone #}\nb",
    "a\x0c\u2028\x85{{ word }}",
    '{"user": "{{ db.user }}", "on": true}\n',
    "[{{ port }}, 2]",
    "  {% for n in names %}\n  {{ loop.index }}={{ n }}\n  {% endfor %}\nend\n",
    "a  {%- if flag -%}  b  {%- endif +%}\nc",
    "{% raw %}{{ word }}{% endraw %}\n",
    "{% for k, v in db.items() if k != 'url' %}{{ k }}={{ v }};{% endfor %}",
    r"""{% set x = 'a\tb' %}{{ x }}{{ 'a\tb' }}\t""",
    "{% set x %}{{ port }}{% endset %}{{ x + 1 }}",
    "{% set word = word ~ '!' %}{{ word }} {{ chain }}",
    "{% set l = [] %}{% for n in names %}{{ l.append(n) }}{% endfor %}{{ l }}",
    "{% set c = names.copy() %}{% set _ = c.append(1) %}{{ c }}{{ names }}",
    "{% set ns = namespace(n=0) %}{% for n in names %}{% set ns.n = ns.n + 1 %}{% endfor %}{{ ns.n }}",
    "{% macro m(a) %}<{{ a }}{{ port }}>{% endmacro %}{{ m(word) }}{{ m(nothing) }}",
    "{% macro m() %}[{{ caller() }}]{% endmacro %}{% call m() %}{{ word }}{% endcall %}",
    "{% filter upper %}a{{ word }}{% endfilter %}",
    "{% for n in [[1, [2]]] recursive %}{{ loop(n) if n is iterable else n }},{% endfor %}",
    "{% if nowhere is defined %}{{ nowhere }}{% else %}no{% endif %}",
    "{% if false %}{{ hostvars }}{{ partly }}{% endif %}ok",
    "{% if nowhere %}a{% endif %}b",
    "{% for n in nowhere %}a{% endfor %}b",
    "a{{ word",
    "#jinja2: trim_blocks: False\n{% if flag %}\nx\n{% endif %}\n",
    "#jinja2:lstrip_blocks:True\r\n  {% if flag %}\r\nx\r\n  {% endif %}\r\n",
    "#jinja2:variable_start_string:'[%', variable_end_string:'%]'\n[% chain %] {{ word }}\n",
    "#jinja2:newline_sequence:'\\r\\n'\na\n{{ word }}\n",
    "#jinja2:newline_sequence:'\\r\\n', keep_trailing_newline:True\na\n{{ word }}\n\n",
    '#jinja2: trim_blocks: "false"\n{% if flag %}\nx{% endif %}',
    "#jinja2: autoescape: True\nx",
    " #jinja2: trim_blocks: False\nx",
]
LOCAL_PLAY = {"hosts": "localhost", "gather_facts": False}
# In a file these backslashes would be Jinja's escapes.
ONLY_IN_YAML = ("'\\1", "'\\g")


def test_templates_render_as_ansible_renders_them(project, encrypt, monkeypatch):
    monkeypatch.setenv("KEYTURN_TEST", "{{ word }}")
    monkeypatch.chdir(project.root)
    password = project.write("password", "open sesame\n")
    project.write("extra.yml", "from_file: '{{ word }} again'\n")
    project.write("files/secrets/part.txt", " {{ word }}\r\n\n")
    project.write("files/secrets/locked.txt", encrypt("inside {{ word }}\n"))
    variables = VARIABLES + f"vaulted: {encrypt('s3cret', indent=2)}vaulted_template: {encrypt('{{ word }}', indent=2)}"

    expressions = [each.strip() for line in EXPRESSIONS.strip().splitlines() for each in line.split(";;")]
    values = [f"{{{{ {each} }}}}" for each in expressions] + TEXTS
    files = [f"<{{{{ {each} }}}}>\n" for each in expressions if not any(mark in each for mark in ONLY_IN_YAML)] + TEXTS
    files += [b"\xff\x00\r\n", encrypt("{{ word }}\n"), encrypt(b"\xfe\x01", vault_id="prod")]
    for number, content in enumerate(files):
        project.write(f"files/secrets/{number}", content)

    project.write("variables.yml", variables)
    expected = render_with_ansible(project, values, len(files))

    entries = [("SECRETS", {"value": text}) for text in values]
    entries += [("SECRETS_FILE", {"path": str(number)}) for number in range(len(files))]
    differences = []
    for case, (section, fields), wanted in zip(values + files, entries, expected, strict=True):
        entry = {"name": "x", "namespace": "n", **fields}
        project.write("secrets.yml", variables + yaml.safe_dump({section: {"A": {"values": [entry]}}}))
        try:
            got = project.secrets(extra_vars=EXTRA_VARS, vault_password_file=password)["x-secret"]
        except InputError as error:
            got = str(error) if wanted else None
        if got != wanted:
            differences.append(f"{section} {case!r}: Ansible {wanted!r}, Keyturn {got!r}")
    assert not differences, "\n".join(differences)
    assert sum(map(bool, expected)) > 0.85 * len(expected)


def render_with_ansible(project, values, file_count):
    """The bytes of each value, then of each file; None where it fails or is empty. Loops are quicker than tasks."""

    def loop(result, source, count):
        encoded = f"{{% set v = {source} %}}{{{{ '' if v is none else v | b64encode }}}}"
        return {"debug": {"msg": encoded}, "loop": list(range(count)), "ignore_errors": True, "register": result}

    tasks = [
        loop("from_files", "lookup('template', 'files/secrets/' ~ item)", file_count),
        loop("from_values", "cases[item]", len(values)) | {"vars": {"cases": values}},
        {"debug": {"msg": "BEGIN{{ (from_values.results + from_files.results) | to_json | b64encode }}END"}},
    ]
    project.write("play.yml", yaml.safe_dump([LOCAL_PLAY | {"vars_files": ["variables.yml"], "tasks": tasks}]))
    extra = [f"--extra-vars={each}" for each in EXTRA_VARS]
    output = project.ansible(
        "ansible-playbook", "play.yml", "--vault-password-file=password", *extra, KEYTURN_TEST="{{ word }}"
    )
    results = json.loads(base64.b64decode(output.rpartition("BEGIN")[2].partition("END")[0]))
    return [None if each["failed"] else base64.b64decode(each["msg"]) or None for each in results]


def test_variables_take_precedence_as_in_ansible(project):
    project.write(
        "hosts.yml",
        """
all:
  vars: {a: all, b: all, c: all, d: all, e: all, f: all, g: all}
  children:
    prod:
      hosts:
        localhost: {f: host, g: host}
      vars:
        b: prod
        c: prod
        SECRETS: {A: {values: [{name: x, namespace: n, value: "{{ [a, b, c, d, e, f, g] | join(' ') }}"}]}}
""",
    )
    project.write("group_vars/all.yml", "{c: all-file, d: all-file}")
    project.write("group_vars/prod/1.yml", "{d: first, e: first, f: first}")
    project.write("group_vars/prod/2", "{e: second}")
    project.write("group_vars/prod/3.yml~", "{e: backup}")
    project.write("host_vars/localhost.json", '{"g": "host-file"}')
    output = project.ansible(
        "ansible", "all", "-i", "hosts.yml", "-m", "debug", "-a", "var=SECRETS.A['values'][0].value"
    )
    value = project.secrets("hosts.yml")["x-secret"].decode()
    assert value == "all prod all-file first second host host-file"
    assert f'"{value}"' in output


# The playbook that Keyturn replaces.
PLAYBOOK = """
- hosts: localhost
  gather_facts: false
  vars:
    entries: "{{ (SECRETS.values() | list + SECRETS_FILE.values() | list) | map(attribute='values') | flatten }}"
  tasks:
    - loop: "{{ entries }}"
      kubernetes.core.k8s:
        state: "{{ item.state }}"
        definition:
          apiVersion: v1
          kind: Secret
          type: Opaque
          metadata:
            name: "{{ item.name | lower | replace('_', '-') }}-secret"
            namespace: "{{ item.namespace }}"
          data:
            prod: "{{ (lookup('template', 'files/secrets/' ~ item.path) if item.path is defined
                       else item.value) | b64encode }}"
"""


def test_secrets_equal_those_of_a_real_playbook(project, cluster, encrypt, keyturn):
    password = project.write("password", "open sesame\n")
    project.write("play.yml", PLAYBOOK)
    project.write(
        "files/secrets/app.ini", "[db]\r\n{% if user %}\r\nurl={{ user }}:{{ vault_password }}\r\n{% endif %}\r\n"
    )
    project.write("inventories/prod/hosts", "localhost ansible_connection=local\n")
    project.write("inventories/prod/group_vars/all/vault.yml", encrypt("vault_password: 'p@ss: \"wörd\" {x}'\n"))
    key = encrypt("k3y\n\n", indent=10)
    inventory = "inventories/prod/group_vars/all/secrets.yml"
    project.write(
        inventory,
        f"""
user: app
SECRETS:
  BILLING:
    values:
      - {{name: API_TOKEN, value: "{{{{ user }}}}/{{{{ vault_password }}}}", namespace: "{{{{ ns }}}}", state: present}}
      - name: Signing_Key
        namespace: "{{{{ ns }}}}"
        state: present
        value: {key}
SECRETS_FILE:
  BILLING:
    values:
      - {{name: app.ini, path: app.ini, namespace: "{{{{ ns }}}}", state: present}}
""",
    )
    extra = f"ns={cluster.namespace}"
    project.ansible(
        "ansible-playbook",
        *("play.yml", "-i", "inventories/prod", "-e", extra, "--vault-password-file=password"),
        K8S_AUTH_KUBECONFIG=str(cluster.kubeconfig),
        ANSIBLE_PYTHON_INTERPRETER=sys.executable,
        TMPDIR=str(project.root),
    )
    namespace, *secrets = project.documents(inventory, extra_vars=(extra,), vault_password_file=password)
    assert namespace.body["metadata"] == {"name": cluster.namespace}
    assert len(secrets) == 3
    for secret in secrets:
        live = cluster.get("secret", secret.body["metadata"]["name"])
        assert live["type"] == secret.body["type"]
        assert live["data"] == secret.body["data"]

    # The steps of docs/ansible.md: nothing changes at first, and a key is taken over only on request.
    def apply(*more):
        arguments = ("apply", "--yes", inventory, "-e", extra, "--vault-password-file=password", *more)
        done = keyturn(*arguments, cwd=project.root)
        return done.returncode == 0, cluster.get("secret", "api-token-secret")["data"] != secrets[0].body["data"]

    assert apply() == (True, False)
    assert apply("-e", "user=new") == (False, False)
    assert apply("-e", "user=new", "--adopt") == (True, True)
