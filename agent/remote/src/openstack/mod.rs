//! OpenStack's APIs. A [`Session`] logs in to Keystone, finds the other services and signs requests.

mod credential;
mod respite;
mod session;

pub use credential::{Credential, Domain, Login, Named, Override, Scope};
pub use session::Session;
