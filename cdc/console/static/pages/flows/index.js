import {
  call,
  card,
  checkField,
  emptyState,
  figureColumn,
  form,
  format,
  go,
  h,
  href,
  sentence,
  table,
  textField,
  troubleFirst,
  useStyles,
} from "../../kit/index.js";
import { showFlow } from "./detail.js";
import { scriptEditor } from "./editor.js";
import { flowGraph } from "./graph.js";
import { stateBadge, toneOf } from "./state.js";

await useStyles(import.meta.resolve("./style.css"));

const EXAMPLE = `def limit = 80

|mqtt_subscribe().topic('plant/oven')
|where(lambda: "temp" > limit)
|mqtt_publish().topic('alarms/oven')
`;

const COLUMNS = [
  {
    label: "Flow",
    value: (flow) => flow.flowName,
    render: (flow) => h("a", { href: href("flows", flow.flowName) }, flow.flowName),
  },
  {
    label: "State",
    value: (flow) => flow.status,
    render: (flow) => [stateBadge(flow), sentence(flow.statusMessage, { class: "hint" })],
  },
  { label: "Nodes", numeric: true, value: (flow) => flow.nodes.length },
  figureColumn("Failed items", "failedItems"),
  figureColumn("Backlog", "backlogRecords"),
  figureColumn("Lag", "lagSeconds", format.duration),
];

function listFlows(page) {
  const create = () => h("a.button.primary", { href: href("flows", { new: 1 }) }, "New flow");
  const empty = emptyState(
    "No flows yet",
    "A flow is a script that filters, joins and aggregates messages and rows as they arrive. A new one begins with an example.",
    create(),
  );
  const list = table({ label: "flows", noun: "flow", columns: COLUMNS, empty, key: (flow) => flow.flowName });
  page.heading("Flows", { summary: "Stream processing in DFS, the language of Faxe.", actions: create() });
  page.root.append(list);
  page.poll(
    async () => list.setRows(troubleFirst((await call("describeFlows", { includeScripts: false })).data, toneOf)),
    3,
  );
}

function createFlow(page) {
  const graph = flowGraph();
  const editor = scriptEditor({ dfs: EXAMPLE, variables: {}, indexBase: 1 }, page.signal, graph.setNodes);
  async function onSubmit({ flowName, start }) {
    const created = await call("createFlow", { ...editor.program(), flowName, start });
    go("flows", created.flowName);
  }
  const fields = [
    textField("flowName", "Name", { required: true }),
    editor.fields,
    checkField("start", "Start it now", { value: true }),
  ];
  page.heading("New flow", { trail: [["Flows", href("flows")]] });
  page.root.append(
    card(null, form(fields, { submit: "Create", onSubmit, onCancel: () => go("flows") })),
    card("Graph", graph),
  );
  editor.check();
}

export default function flows(page) {
  if (page.path[0]) return showFlow(page, page.path[0]);
  return page.query.has("new") ? createFlow(page) : listFlows(page);
}
