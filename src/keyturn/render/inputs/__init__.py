"""The kinds of INPUT: files, Helm charts, kustomizations and Ansible inventories."""
