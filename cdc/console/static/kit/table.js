import { button, fill, h, update } from "./dom.js";
import { count, number } from "./format.js";

const collator = new Intl.Collator("en", { numeric: true });
const compare = (one, other) =>
  typeof one === "string" || typeof other === "string"
    ? collator.compare(one ?? "", other ?? "")
    : (one ?? -Infinity) - (other ?? -Infinity) || 0;

/** A column of the figure `row[key]`, as `write` gives it. */
export const figureColumn = (label, key, write = number) => ({
  label,
  numeric: true,
  value: (row) => row[key],
  render: (row) => write(row[key]),
});

/**
 * A table that searches, sorts and pages in the browser, and draws one page only. Call `setRows(rows)` on it, as often
 * as you like: focus and selection stay where nothing changed. `setRows(rows, test)` shows only those that pass.
 *
 * A column is {label, value(row), render(row), numeric, class}. `value` is what is searched and sorted, and is shown
 * unless there is `render`. Options: `label` (for screen readers), `noun`, `rows`, `empty` (shown without rows),
 * `tools` (nodes beside the search box), `pageSize`, `search: false`, and `key(row)`, which names a row.
 */
export function table({ label, columns, rows, empty, tools, key, noun = "row", pageSize = 50, search = true }) {
  const state = { rows: [], page: 0, column: null, direction: 1 };
  const box = h("input", {
    type: "search",
    placeholder: "Search",
    "aria-label": `Search ${label}`,
    oninput: () => turnTo(0),
  });
  const classOf = (column) => [column.numeric && "numeric", column.class].filter(Boolean).join(" ") || null;
  const heads = columns.map((column) =>
    h(
      "th",
      { scope: "col", class: classOf(column) },
      column.value ? h("button", { type: "button", onclick: () => sortBy(column) }, column.label) : column.label,
    ),
  );
  const body = h("tbody");
  const range = h("span.muted");
  const previous = button("Previous", () => turnTo(state.page - 1), { class: "small" });
  const next = button("Next", () => turnTo(state.page + 1), { class: "small" });
  const pager = h("div.row.spread", range, h("div.row", previous, next));
  const filled = h(
    "div.stack.tight",
    { hidden: true },
    (search || tools) && h("div.row", search && box, tools),
    h("div.table-scroll", h("table", { "aria-label": label }, h("thead", h("tr", heads)), body)),
    pager,
  );
  const vacant = h("div", { hidden: true });
  fill(vacant, empty ?? h("p.muted", `There are no ${noun}s.`));

  function turnTo(page) {
    state.page = page;
    draw();
  }

  function sortBy(column) {
    state.direction = state.column === column ? -state.direction : column.numeric ? -1 : 1;
    state.column = column;
    for (const [at, head] of heads.entries())
      head.ariaSort = columns[at] === column ? (state.direction > 0 ? "ascending" : "descending") : null;
    turnTo(0);
  }

  function matching() {
    const words = box.value.toLowerCase().split(/\s+/).filter(Boolean);
    const { column, direction } = state;
    const hasWords = (row) => {
      const text = columns
        .map((each) => String(each.value?.(row) ?? ""))
        .join("\n")
        .toLowerCase();
      return words.every((word) => text.includes(word));
    };
    const admitted = state.admits ? state.rows.filter(state.admits) : state.rows;
    const found = words.length ? admitted.filter(hasWords) : admitted;
    return column ? found.toSorted((one, other) => direction * compare(column.value(one), column.value(other))) : found;
  }

  function line(row) {
    const cells = columns.map((column) => h("td", { class: classOf(column) }, (column.render ?? column.value)(row)));
    // Without a key, what the row shows must tell it from others, lest a button stay behind that acts on another row.
    return h(
      "tr",
      {
        "data-key": key
          ? key(row)
          : cells
              .slice(0, 2)
              .map((cell) => cell.textContent)
              .join("\n"),
      },
      cells,
    );
  }

  function draw() {
    const found = matching();
    const last = Math.max(0, Math.ceil(found.length / pageSize) - 1);
    state.page = Math.min(state.page, last);
    const start = state.page * pageSize;
    const shown = found.slice(start, start + pageSize);
    update(
      body,
      shown.length
        ? shown.map(line)
        : h("tr", h("td.muted", { colspan: columns.length }, "Nothing matches the search.")),
    );
    update(range, `${number(start + 1)}–${number(start + shown.length)} of ${count(found.length, noun)}`);
    previous.disabled = state.page === 0;
    next.disabled = state.page === last;
    pager.hidden = last === 0;
    filled.hidden = state.rows.length === 0;
    vacant.hidden = !filled.hidden;
  }

  function setRows(fresh, admits = null) {
    Object.assign(state, { rows: fresh, admits });
    draw();
  }

  if (rows) setRows(rows);
  return Object.assign(h("div.table", filled, vacant), { setRows, matching });
}
