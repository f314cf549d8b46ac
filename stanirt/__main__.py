"""``python -m stanirt``."""

from stanirt.cli import main

raise SystemExit(main())
