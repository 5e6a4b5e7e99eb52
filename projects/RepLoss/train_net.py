#!/usr/bin/env python
"""Trains or scores a detector, with Detectron2's usual flags. The same as `reploss train`."""

import sys

from reploss.engine.train import main
from reploss.errors import UserError

if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")
