"""`python -m knowprobe`."""

from knowprobe.cli.app import main

main()
