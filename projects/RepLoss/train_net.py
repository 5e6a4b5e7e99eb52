#!/usr/bin/env python
"""Trains or scores a detector, with Detectron2's usual flags. The same as `reploss train`."""

import sys

from reploss.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
