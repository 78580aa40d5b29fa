"""`junit.xml`: a test case for each finding, for CI systems that show test results."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from robustgate.gates.verdict import Finding, Verdict
from robustgate.reports import wording
from robustgate.reports.formatting import rule, tabulate
from robustgate.reports.notes import notes
from robustgate.safe_text import printable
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
    for name, value in _properties(verdict):
        SubElement(properties, "property", name=name, value=printable(value))
    suite.extend(_case(finding) for finding in findings)
    lines = [
        wording.headline(verdict),
        *wording.setting(verdict),
        *wording.warnings(verdict),
        *map(" ".join, wording.waivers(verdict)),
        *notes(verdict),
    ]
    SubElement(suite, "system-out").text = "\n".join(lines)
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _properties(verdict: Verdict) -> Iterator[tuple[str, str]]:
    yield "format_version", str(FORMAT_VERSION)
    yield "verdict", wording.headline(verdict)
    for role, party in wording.parties(verdict).items():
        for name, value in party.model_dump(exclude_none=True).items():
            yield f"{role}.{name}", value
    if verdict.base:
        yield "base.ref", verdict.base.ref
        yield "base.commit", verdict.base.commit
    if verdict.command:
        yield "command", verdict.command


def _case(finding: Finding) -> Element:
    name = printable(f"{finding.name} {rule(finding)}")
    case = Element("testcase", classname="robustgate", name=name)
    if finding.waiver:
        SubElement(case, "skipped", message=" ".join(wording.waived(finding.waiver, [finding])))
    elif finding.outcome != "pass":
        kind = "failure" if finding.blocks else "skipped"
        SubElement(case, kind, message=wording.explain(finding)).text = _figures(finding)
    if finding.moot:
        SubElement(case, "system-out").text = wording.moot(finding)
    return case


def _figures(finding: Finding) -> str:
    columns, (row,) = tabulate([finding])
    return "\n".join(f"{column.title}: {cell}" for column, cell in zip(columns, row, strict=True))
