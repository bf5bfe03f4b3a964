pub use crate::controller::group::{Command, run};
