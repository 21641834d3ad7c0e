"""Prints the name of each test case in a JUnit file, as Python's XML parser reads it."""

import sys
from xml.etree import ElementTree

for case in ElementTree.parse(sys.argv[1]).iterfind("testsuite/testcase"):
    print(case.get("name"))
