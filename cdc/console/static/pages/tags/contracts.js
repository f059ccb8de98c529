// The data contracts, and the messages that broke them.

import {
  badge,
  button,
  call,
  codeBlock,
  dialog,
  emptyState,
  facts,
  figureColumn,
  format,
  h,
  href,
  sentence,
  table,
  valueView,
} from "../../kit/index.js";
import { quoted, select } from "../../kit/recent-rows.js";

const HISTORIAN = "_historian";
const PAGE_ROWS = 200;

export function showErrors(page) {
  let [tableName, before, oldest] = [null, null, null];
  const turnTo = (id) => [(before = id), polling.now()];
  const newest = button("Newest", () => turnTo(null));
  const older = button("Older", () => turnTo(oldest));

  async function showWhole(id) {
    const [row] = await select(`SELECT * FROM ${quoted(tableName)} WHERE id = ?`, id);
    if (row)
      dialog(
        "Message",
        [
          facts([
            ["Topic", row.topic],
            ["Client", row.client_id],
            ["Reason", row.reason],
          ]),
          codeBlock(row.payload),
        ],
        { wide: true },
      );
  }

  const columns = [
    { label: "Time", class: "nowrap", render: (row) => format.time(row.create_ts) },
    {
      label: "Severity",
      value: (row) => row.severity,
      render: (row) => badge(row.severity === "error" ? "bad" : "warn", row.severity),
    },
    { label: "Contract", value: (row) => row.contract },
    { label: "Topic", value: (row) => row.topic },
    { label: "Reason", value: (row) => row.reason, render: (row) => sentence(row.reason) },
    { label: "Payload", render: (row) => valueView(row.start, 100) },
    {
      label: "Message",
      numeric: true,
      render: ({ id }) => button("Show", () => showWhole(id).catch((error) => page.fail(error)), { class: "small" }),
    },
  ];
  const empty = emptyState(
    "No contract errors",
    "A message under umh/v1/ that breaks its contract is listed here, with what to change.",
  );
  const list = table({
    label: "contract errors",
    noun: "error",
    columns,
    empty,
    tools: [newest, older],
    key: (row) => row.id,
  });
  page.root.append(list);

  const polling = page.poll(async () => {
    tableName ??= (await call("describeHistorian")).errorTableName;
    if (!tableName) return list.setRows([]);
    const shown = "id, create_ts, contract, severity, topic, reason, substr(payload, 1, 100) AS start";
    const rows = await select(
      `SELECT ${shown} FROM ${quoted(tableName)} WHERE id < ? ORDER BY id DESC LIMIT ${PAGE_ROWS + 1}`,
      before ?? Number.MAX_SAFE_INTEGER,
    );
    if (rows.length === 0 && before !== null) return void turnTo(null);
    oldest = rows[PAGE_ROWS - 1]?.id;
    newest.hidden = before === null;
    older.hidden = rows.length <= PAGE_ROWS;
    list.setRows(rows.slice(0, PAGE_ROWS));
  }, 5);
}

async function showVersions(name) {
  const [{ versions }] = (await call("describeDataContracts", { contractNames: [name] })).data;
  const shown = ({ schema, createTimestamp, version, maxPayloadBytes, ...rules }) => [
    h("h3", `${schema}, from ${format.time(createTimestamp)}`),
    codeBlock(rules),
  ];
  dialog(`Versions of ${name}`, versions.toReversed().map(shown), { wide: true });
}

export function showContracts(page) {
  const versions = ({ contractName, version }) =>
    button(`Version ${version}`, () => showVersions(contractName).catch((error) => page.fail(error)), {
      class: "small",
    });
  const columns = [
    {
      label: "Contract",
      value: (each) => `${each.contractName} ${each.description}`,
      render: (each) => [each.contractName, h("p.hint", each.description)],
    },
    {
      label: "State",
      value: (each) => each.status,
      render: (each) => [
        badge(each.status === "running" ? "ok" : "warn", each.status),
        h("p.hint", each.statusMessage),
      ],
    },
    { label: "Invalid messages are", value: (each) => (each.enforce ? "refused" : "stored and listed") },
    { label: "Table", value: (each) => each.tableName ?? "–" },
    figureColumn("Valid", "validMessages"),
    {
      ...figureColumn("Invalid", "invalidMessages"),
      render: (each) => h("a", { href: href("tags", "errors") }, format.number(each.invalidMessages)),
    },
    figureColumn("Backlog", "backlogMessages"),
    { label: "Rules", numeric: true, render: versions },
  ];
  const example = `cdc api createDataContract '{"contractName": "_order", "jsonSchema": {"required": ["id"]}}'`;
  const empty = emptyState(
    "No contracts of your own",
    `A contract says what the messages of a schema under umh/v1/ must look like. ${HISTORIAN} is built in. To add one:`,
    codeBlock(example),
  );
  const list = table({ label: "contracts", noun: "contract", columns, empty, key: (each) => each.contractName });
  page.root.append(list);
  page.poll(async () => {
    const contractNames = (await call("listDataContracts")).data
      .map((each) => each.contractName)
      .filter((name) => name !== HISTORIAN);
    list.setRows(contractNames.length ? (await call("describeDataContracts", { contractNames })).data : []);
  }, 5);
}
