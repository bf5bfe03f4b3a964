pub use crate::capacity::{Arguments, run};
