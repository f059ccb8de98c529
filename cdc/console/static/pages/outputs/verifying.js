// Compares a replica with its sources, and repairs it.

import {
  badge,
  button,
  call,
  card,
  confirmErasing,
  figureColumn,
  fill,
  h,
  notice,
  problem,
  table,
  valueView,
} from "../../kit/index.js";

const TONES = { equal: "ok", repaired: "ok", different: "bad", unverified: "warn" };

const TABLE_COLUMNS = [
  { label: "Table", value: (report) => report.table },
  {
    label: "Result",
    value: (report) => report.status,
    render: (report) => [
      badge(TONES[report.status], report.status),
      [...report.problems, ...report.notes].map((text) => h("p.hint", text)),
    ],
  },
  figureColumn("Source rows", "sourceRows"),
  figureColumn("Replica rows", "targetRows"),
  figureColumn("Missing", "missing"),
  figureColumn("Extra", "extra"),
  figureColumn("Different", "different"),
  figureColumn("Kept changing", "unsettled"),
];

const ROW_COLUMNS = [
  { label: "Table", value: (row) => row.table },
  { label: "Key", render: (row) => valueView(row.key) },
  { label: "The row is", value: (row) => row.kind + (row.repaired ? ", now repaired" : "") },
  { label: "Columns", value: (row) => row.columns.join(", ") },
];

function verdict({ equal, tables }) {
  if (equal)
    return notice(
      "ok",
      tables.some((each) => each.status === "repaired")
        ? "The replica was repaired, and now equals its source."
        : "The replica equals its source.",
    );
  return tables.some((each) => each.status === "different")
    ? notice("bad", "The replica differs from its source.")
    : notice("warn", "Not every table could be compared.");
}

function findings(answer) {
  const rows = answer.tables.flatMap((report) => report.differences.map((each) => ({ ...each, table: report.table })));
  return [
    verdict(answer),
    table({
      label: "compared tables",
      noun: "table",
      columns: TABLE_COLUMNS,
      rows: answer.tables,
      search: false,
      pageSize: 20,
    }),
    rows.length > 0 && table({ label: "differing rows", columns: ROW_COLUMNS, rows, search: false, pageSize: 20 }),
  ];
}

export function verifyCard(outputName, signal) {
  const result = h(
    "div.stack",
    { role: "status" },
    h("p.muted", "Verifying reads each table on both sides and changes nothing. Capture and delivery go on meanwhile."),
  );
  const verify = button("Verify", () => run(false));
  const repair = button("Repair", askToRepair, { class: "danger", hidden: true });

  async function run(repairs) {
    if (verify.ariaBusy) return;
    verify.ariaBusy = "true";
    repair.hidden = true;
    fill(result, notice("info", repairs ? "Repairing…" : "Comparing…"));
    try {
      let answer = { done: false };
      // Short requests get through a proxy, and end when the page is left.
      while (!answer.done)
        answer = await call(
          "verifyOutput",
          { outputName, repair: repairs, verificationId: answer.verificationId, answerWithinSeconds: 10 },
          { signal },
        );
      fill(result, findings(answer));
      repair.hidden = !answer.tables.some((each) => each.status === "different");
    } catch (error) {
      fill(result, problem(error));
    }
    verify.ariaBusy = null;
  }

  async function askToRepair() {
    const erases = ["The replica's rows that the source does not have", "The replica's values in rows that differ"];
    if (
      await confirmErasing({
        title: `Repair ${outputName}?`,
        erases,
        keeps: "The source is only read.",
        submit: "Repair",
        onConfirm() {},
      })
    )
      run(true);
  }

  return card({ title: "Compare with the source", actions: [repair, verify] }, result);
}
