//! Requests that control execution.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use serde::Deserialize;
use thunkscope_recorder::Breakpoint;
use ts_rs::TS;

use crate::app::{AppExtractor, AppState, Routes};
use crate::error::ApiError;

pub(crate) fn build_routes() -> Routes {
    Routes::new().route("/control", post(handle_control))
}

#[derive(Deserialize, TS)]
#[serde(tag = "do", rename_all = "kebab-case")]
pub(crate) enum Command {
    Pause,
    Step,
    Resume,
    Stop,
    SetBreakpoints { breakpoints: Vec<Breakpoint> },
    SetInfeedRate { per_second: Option<f64> },
    Pick { module: String },
}

impl Command {
    fn execute(self, app: &AppState) -> Result<(), ApiError> {
        match self {
            Self::Pause => app.get_control()?.pause(),
            Self::Step => app.get_control()?.step(),
            Self::Resume => app.get_control()?.resume(),
            Self::Stop => app.get_control()?.stop(),
            Self::SetBreakpoints { breakpoints } => {
                app.get_control()?.set_breakpoints(breakpoints)?
            }
            Self::SetInfeedRate { per_second } => app.get_control()?.set_infeed_rate(per_second)?,
            Self::Pick { module } => app
                .workbench
                .select_module(&module)
                .map_err(ApiError::Conflict)?,
        }
        Ok(())
    }
}

async fn handle_control(
    State(app): AppExtractor,
    Json(command): Json<Command>,
) -> Result<StatusCode, ApiError> {
    app.pools
        .commands()
        .run(move || {
            command.execute(&app)?;
            app.updates.request_poll();
            Ok(StatusCode::NO_CONTENT)
        })
        .await
}
