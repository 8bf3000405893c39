//! What only `boathook dev` knows, and the inspector must show.

use serde::Serialize;

/// In the controller process it stays at its default.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DevState {
    pub hook: HookState,
    /// Why the files, as they are now, have not been applied.
    pub file_error: Option<String>,
    /// The sandbox runs without `--fake-ready`.
    pub pods_stay_pending: bool,
}

/// The state of the hook's process.
#[derive(Clone, Default, Serialize)]
#[serde(tag = "state", content = "failure")]
pub enum HookState {
    Starting,
    #[default]
    Listening,
    /// The hook does not run. The text has the reason and the hook's last output.
    Down(String),
}
