"""`junit.xml`: a test case for each finding, for CI systems that show test results."""

from xml.etree.ElementTree import Element, SubElement, indent, tostring

from robustgate.gates.verdict import Verdict
from robustgate.reports import wording
from robustgate.spec.records import FORMAT_VERSION


def render_junit(verdict: Verdict) -> str:
    findings = verdict.findings
    root = Element("testsuites")
    suite = SubElement(
        root,
        "testsuite",
        name="robustgate",
        tests=str(len(findings)),
        failures=str(sum(finding.blocks for finding in findings)),
        errors="0",
        skipped=str(sum(f.outcome != "pass" and not f.blocks for f in findings)),
    )
    properties = SubElement(suite, "properties")
    SubElement(properties, "property", name="format_version", value=str(FORMAT_VERSION))
    SubElement(properties, "property", name="verdict", value=wording.headline(verdict))
    for finding in findings:
        cells = wording.cells(finding)
        case = SubElement(
            suite, "testcase", classname="robustgate", name=f"{cells.metric} {cells.rule}"
        )
        if finding.outcome != "pass":
            kind = "failure" if finding.blocks else "skipped"
            SubElement(case, kind, message=wording.explain(finding))
    SubElement(suite, "system-out").text = "\n".join(wording.notes(verdict))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'
