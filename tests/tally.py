"""Adds up JUnit files into one closing line."""

import sys
from xml.etree import ElementTree

cases = [case for path in sys.argv[1:] for case in ElementTree.parse(path).iter("testcase")]
failed = sum(case.find("failure") is not None or case.find("error") is not None for case in cases)
skipped = sum(case.find("skipped") is not None for case in cases)
print(f"{len(cases) - failed - skipped} passed, {failed} failed, {skipped} skipped")
