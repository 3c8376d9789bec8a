"""`python -m markovia`."""

from .cli import main

raise SystemExit(main())
