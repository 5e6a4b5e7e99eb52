#!/usr/bin/env python
"""Trains a small RepLoss detector on generated crowds and scores it. Nothing is downloaded."""

import sys

from reploss.cli import main

if __name__ == "__main__":
    sys.exit(main(["demo", *sys.argv[1:]]))
