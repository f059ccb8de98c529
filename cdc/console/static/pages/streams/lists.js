// All streams, and all connections.

import { actionButton, emptyState, figureColumn, format, h, href, table, tabs } from "../../kit/index.js";
import {
  connectionBadge,
  connectionLink,
  listConnections,
  listStreams,
  serverOf,
  sourceTable,
  sourceType,
  stateOf,
  STATES,
  streamBadge,
} from "./common.js";
import { pause, remove, resync, start } from "./operations.js";
import { picker } from "./picking.js";

const SEVERITY = Object.keys(STATES);
const MANY = 100;

export const newStreamLink = (label, connection) =>
  h("a.button.primary", { href: connection ? href("streams", "new", { connection }) : href("streams", "new") }, label);
const withReason = (status, message) => [status, message && h("p.reason", { title: message }, message)];

export function showLists(page) {
  page.heading("Streams", {
    summary: "A stream records every change to one table of a database.",
    actions: newStreamLink("New stream"),
  });
  const entries = [
    { name: "streams", label: "Streams", render: (_, signal) => streamList(page, signal) },
    { name: "connections", label: "Connections", render: (_, signal) => connectionList(page, signal) },
  ];
  page.root.append(tabs(entries, page));
}

/** The streams of one connection, or of all, with trouble first. */
export function streamList(page, signal, connection) {
  let streams = [];
  const picked = picker({ key: (stream) => stream.id, label: (stream) => stream.localTableName, onChange: draw });
  const state = h(
    "select",
    { "aria-label": "Status", onchange: draw },
    h("option", { value: "" }, "Any status"),
    SEVERITY.map((value) => h("option", { value }, STATES[value][1])),
  );
  const tally = h("strong");
  const operation = (label, run, attributes) =>
    actionButton(label, async () => (await run(picked.among(streams))) && polling.now(), attributes);
  const bulk = h(
    "div.row.bulk",
    tally,
    operation("Pause", pause),
    operation("Start", start),
    operation("Resync", resync),
    operation("Delete", remove, { class: "danger" }),
    picked.clearButton(),
  );
  const columns = [
    picked.column,
    {
      label: "Stream",
      class: "name",
      value: (stream) => stream.localTableName,
      render: (stream) => h("a", { href: href("streams", stream.id) }, stream.localTableName),
    },
    {
      label: "Status",
      value: (stream) => STATES[stateOf(stream)][1],
      render: (stream) => withReason(streamBadge(stream), stream.statusMessage),
    },
    !connection && {
      label: "Connection",
      value: (stream) => stream.streamingConnectionName,
      render: (stream) => connectionLink(stream.streamingConnectionName),
    },
    { label: "Source table", class: "name", value: sourceTable },
    {
      label: "Rate",
      numeric: true,
      value: ({ metrics }) => metrics.eventsPerSecond,
      render: ({ metrics }) => format.rate(metrics.eventsPerSecond),
    },
    {
      label: "Waiting",
      numeric: true,
      value: ({ metrics }) => metrics.backlogEvents,
      render: ({ metrics }) => format.number(metrics.backlogEvents),
    },
    {
      label: "Events",
      numeric: true,
      value: ({ metrics }) => metrics.lastSequence,
      render: ({ metrics }) => format.number(metrics.lastSequence),
    },
  ];
  const list = table({
    label: "streams",
    noun: "stream",
    key: (stream) => stream.id,
    columns: columns.filter(Boolean),
    tools: [state, picked.allButton(() => list.matching()), bulk],
    empty: connection
      ? emptyState(
          "This connection has no streams",
          "Pick the tables whose changes you want.",
          newStreamLink("Pick tables", connection),
        )
      : emptyState(
          "No streams yet",
          "Connect to PostgreSQL, MySQL, MariaDB or SQLite, and pick the tables whose changes you want.",
          newStreamLink("Connect to a database"),
        ),
  });

  function draw() {
    const count = picked.among(streams).length;
    tally.textContent = `${format.number(count)} selected`;
    bulk.hidden = count === 0;
    list.setRows(streams, (stream) => !state.value || stateOf(stream) === state.value);
  }

  async function load() {
    // The filter matches a name's beginning.
    const listed = await listStreams({ includeMetrics: true, streamingConnectionNameFilter: connection });
    const rank = (stream) => SEVERITY.indexOf(stateOf(stream));
    streams = listed
      .filter((stream) => !connection || stream.streamingConnectionName === connection)
      .sort((one, other) => rank(one) - rank(other) || one.id - other.id);
    draw();
  }

  const polling = page.poll(load, () => (streams.length > MANY ? 5 : 2), signal);
  return list;
}

function connectionList(page, signal) {
  const columns = [
    {
      label: "Connection",
      class: "name",
      value: (each) => each.streamingConnectionName,
      render: (each) => connectionLink(each.streamingConnectionName),
    },
    {
      label: "Status",
      value: (each) => each.status,
      render: (each) => withReason(connectionBadge(each), each.statusMessage),
    },
    { label: "Database", value: (each) => `${each.sourceDatabaseName} (${sourceType(each)})` },
    { label: "Server", value: serverOf },
    figureColumn("Lag", "estimatedBacklogSeconds", format.duration),
    figureColumn("Retained log", "retainedLogBytes", format.bytes),
    figureColumn("Spool", "spoolBytes", format.bytes),
  ];
  const empty = emptyState(
    "No connections yet",
    "A connection comes with its first stream. An agent that you start yourself appears here on its own.",
    newStreamLink("Connect to a database"),
  );
  const list = table({
    label: "connections",
    noun: "connection",
    key: (each) => each.streamingConnectionName,
    columns,
    empty,
  });
  page.poll(async () => list.setRows(await listConnections()), 2, signal);
  return list;
}
