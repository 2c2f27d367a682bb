"""Run the command line as ``python -m factorlab``."""

from factorlab.cli import main

raise SystemExit(main())
