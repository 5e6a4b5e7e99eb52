import sys

from reploss.cli import main

sys.exit(main())
