// A column's first click puts the best on top, and a second reverses it. Gaps stay at the bottom.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const table = heading.closest("table");
    const opposite = { ascending: "descending", descending: "ascending" };
    const order = opposite[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
    table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const key = (row) => row.cells[heading.cellIndex].dataset.key;
    const compare = heading.matches(".number")
      ? (a, b) => a - b
      : new Intl.Collator("en", { numeric: true }).compare;
    const sign = order === "ascending" ? 1 : -1;
    const rows = [...table.tBodies[0].rows];
    rows.sort((a, b) => !key(a) - !key(b) || sign * compare(key(a), key(b)));
    table.tBodies[0].append(...rows);
  });
}
