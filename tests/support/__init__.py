"""What tests of more than one subject share."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
