pub use super::check::{ExplainArguments as Arguments, explain as run};
