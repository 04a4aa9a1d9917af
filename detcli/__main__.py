"""`python -m detcli`."""

from detcli.cli.main import main

main()
