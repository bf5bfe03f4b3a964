pub use crate::controller::fleet::{Arguments, run};
