import { connect } from "./lib/connection.js";
import { html, render } from "./lib/html.js";
import { listenForKeys } from "./lib/keys.js";
import { syncRouteWithUrl } from "./lib/route.js";
import { applyTheme } from "./lib/theme.js";
import { App } from "./shell/app.js";

applyTheme();
syncRouteWithUrl();
listenForKeys();
connect();
render(html`<${App} />`, document.body);
