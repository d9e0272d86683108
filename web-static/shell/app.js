// The root component.

import { reportError, sendRequest } from "../lib/api.js";
import { useObservable, useSelector } from "../lib/observable.js";
import { connectionState, workbench } from "../lib/connection.js";
import { html, useEffect, useRef, useState } from "../lib/html.js";
import { followLive } from "../lib/view-time.js";
import { ProgramContext } from "../lib/program.js";
import { replaceRoute, NO_SELECTION } from "../lib/route.js";
import { Inspector } from "../inspector/inspector.js";
import { renderLoading } from "../components/common.js";
import { ConnectionBanner, Notices, ErrorToast, ExecutionBanners } from "./banners.js";
import { Header } from "./header.js";
import { NoProgram } from "./modules.js";
import { CurrentView, Tabs } from "./tabs.js";
import { TimeBar } from "./time-bar.js";

export function App() {
  const store = useSelector(workbench, (state) =>
    state?.stage.is === "ready" ? state.stage.store : null,
  );
  const previousStore = useRef(store);
  if (store !== null && previousStore.current !== null && store !== previousStore.current) {
    // The ids and timestamps of one program are invalid in the next.
    replaceRoute(NO_SELECTION);
    followLive();
  }
  previousStore.current = store ?? previousStore.current;
  return html`
    <${Header} ready=${store !== null} />
    <${ConnectionBanner} />
    ${store === null ? html`<${NoProgram} />` : html`<${Workspace} key=${store} />`}
    <${ErrorToast} />
  `;
}

function Workspace() {
  const [program, setProgram] = useState(/** @type {Api.ProgramInfo | null} */ (null));
  const connected = useObservable(connectionState) === "open";
  useEffect(() => {
    if (connected && !program) sendRequest("program").then(setProgram, reportError);
  }, [connected]);
  if (!program) return renderLoading();
  return html`
    <${ProgramContext.Provider} value=${program}>
      <div class="bar">
        <${Tabs} />
        <${TimeBar} />
      </div>
      <${Notices} />
      <div class="workspace">
        <${CurrentView} />
        <${Inspector} />
      </div>
      <${ExecutionBanners} />
    <//>
  `;
}
