"""A fit, a selection or a learned model as one HTML page."""

from gaussmix.report.clusters import write_fit
from gaussmix.report.page import Voice, check_path

__all__ = ["Voice", "check_path", "write_fit"]
