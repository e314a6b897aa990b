"""The entry point of the `keyturn` script and of `python -m keyturn`."""

import sys


def main() -> None:
    """Run the command that the arguments name, and exit with its status."""
    # `exec` stays in memory as long as its container, and must work after `pip install --no-deps`. It is therefore
    # started before the command line's own modules and their dependencies are imported.
    if sys.argv[1:2] == ["exec"]:
        from keyturn.runtime import command

        sys.exit(command.main(sys.argv[2:], "keyturn exec"))
    try:
        from keyturn.cli import main as cli
    except ModuleNotFoundError as error:
        advice = "only `keyturn exec` works without Keyturn's dependencies, so install it again without --no-deps"
        sys.stderr.write(f"error: module {error.name} is not installed; {advice}\n")
        sys.exit(2)
    except KeyboardInterrupt:
        sys.exit(130)
    cli.main()


if __name__ == "__main__":
    main()
