// The header: the loaded program, its status, and the execution controls.

import { sendCommand } from "../lib/api.js";
import { useObservable, useSelector } from "../lib/observable.js";
import { isLive, session, useLive, workbench } from "../lib/connection.js";
import { formatShortCount, formatCount, formatPlural, formatRate } from "../lib/format.js";
import { html, useEffect, useState } from "../lib/html.js";
import { useKeys } from "../lib/keys.js";
import { followLive } from "../lib/view-time.js";
import { toggleTheme } from "../lib/theme.js";
import { renderButton, renderIcon } from "../components/common.js";
import { setInfeedRate } from "../components/execution-control.js";
import { Dialog } from "./dialog.js";
import { Help } from "./help.js";
import { ModuleList } from "./modules.js";

/** The limit that halving sets when the infeed rate is unlimited. */
const INITIAL_RATE_LIMIT = 1000;

/** @param {{ ready: boolean }} props */
export function Header({ ready }) {
  const [dialog, setDialog] = useState(/** @type {"help" | "modules" | null} */ (null));
  const canPick = useSelector(workbench, (state) => (state?.modules.length ?? 0) > 1);
  const name = useSelector(session, (state) => (ready ? state.status.name : ""));
  const close = () => setDialog(null);
  useEffect(() => void (document.title = name ? `${name} · thunkscope` : "thunkscope"), [name]);
  useKeys("Page", [
    { keys: ["?"], description: "This help", run: () => setDialog("help") },
    { keys: ["m"], description: "Pick another module", run: () => canPick && setDialog("modules") },
    { keys: ["i"], description: "Light or dark", run: toggleTheme },
  ]);
  const heading = html`<h1 title=${name}>${name}</h1>`;
  const picker = renderButton([heading, renderIcon("expanded")], () => setDialog("modules"));
  const save = html`
    <a class="button" href="api/recording" download="${name}.tsr" title="Save a recording">
      ${renderIcon("save")}Save
    </a>
  `;
  return html`
    <header class="top">
      <span class="brand"><img src="icon.svg" alt="" /><span>thunkscope</span></span>
      ${ready && html`${canPick ? picker : heading}<${Summary} /><${Controls} />`}
      <span class="tools">
        ${ready && save}
        ${renderButton(renderIcon("theme"), toggleTheme, { name: "Light or dark" })}
        ${renderButton(renderIcon("help"), () => setDialog("help"), { name: "Help" })}
      </span>
    </header>
    ${dialog === "help" && html`<${Dialog} title="Keys" close=${close}><${Help} /><//>`}
    ${
      dialog === "modules" &&
      html`<${Dialog} title="Modules" close=${close}><${ModuleList} onSelect=${close} /><//>`
    }
  `;
}

function Summary() {
  const state = useObservable(session);
  const { phase, recording, device, devices, workers, inputs, spans, runs_finished, runs_per_s } =
    state.status;
  const setupLabels = [
    devices > 1 ? `${devices} × ${device}` : device,
    formatPlural(workers, "worker"),
  ];
  return html`
    <span class="phase ${phase}" role="status">${phase === "empty" ? "no run yet" : phase}</span>
    ${
      inputs.made_up &&
      html`
        <span class="chip warning" title="Branches and trip counts may differ on real inputs">
          made-up inputs
        </span>
      `
    }
    <span class="setup" title=${recording}>
      ${[recording && "recording", ...setupLabels, `inputs: ${inputs.label}`].filter(Boolean).join(" · ")}
    </span>
    <span class="counters">
      <span><b>${formatCount(runs_finished)}</b> ${runs_finished === 1 ? "run" : "runs"}</span>
      ${isLive(state) && html`<span><b>${formatRate(runs_per_s)}</b> runs/s</span>`}
      <span title=${formatCount(spans.emitted)}><b>${formatShortCount(spans.emitted)}</b> spans</span>
      <span class=${spans.lost > 0 ? "danger" : ""}><b>${formatShortCount(spans.lost)}</b> lost</span>
    </span>
  `;
}

function Controls() {
  const paused = useSelector(session, ({ status }) => status.phase === "paused");
  const isControllable = useSelector(session, ({ steering }) => steering !== null);
  const disabled = !useLive();
  /** @param {"pause" | "resume" | "step" | "stop"} action */
  const controlExecution = (action) => {
    if (disabled) return;
    // A pinned view would hide the command's effect.
    if (action === "step" || action === "resume") followLive();
    sendCommand({ do: action });
  };
  const pauseOrResume = () => controlExecution(paused ? "resume" : "pause");
  /** @param {number} faster */
  const scaleRate = (faster) => {
    const currentRate = session.value.steering?.infeed_rate ?? null;
    if (currentRate !== null) setInfeedRate(faster ? currentRate * 2 : currentRate / 2);
    else if (!faster && !disabled) setInfeedRate(INITIAL_RATE_LIMIT);
  };
  useKeys("Program", [
    { keys: ["p"], description: "Pause and resume the program", run: pauseOrResume },
    { keys: ["n"], description: "Run one thunk", run: () => controlExecution("step") },
    { keys: ["-", "+"], description: "Halve and double the infeed rate", run: scaleRate },
  ]);
  if (!isControllable) return null;
  const label = paused ? html`${renderIcon("play")}Resume` : html`${renderIcon("pause")}Pause`;
  return html`
    <span class="group" role="group" aria-label="Program">
      ${renderButton(label, pauseOrResume, { disabled, title: "Pause and resume the program (P)" })}
      ${renderButton(html`${renderIcon("step")}Step`, () => controlExecution("step"), {
        disabled,
        title: "Run one thunk (N)",
      })}
      ${renderButton(html`${renderIcon("stop")}Stop`, () => controlExecution("stop"), {
        disabled,
        title: "End the program, and keep looking",
      })}
    </span>
  `;
}
