//! The one HTTP client. Every exchange has a time limit and a size limit, and a request that
//! carries a secret never follows a redirect to another host. An [`HttpError`] says whether the
//! peer may have acted, and shows the URL without its query, which may be a signature.

mod client;
mod connector;
mod error;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod pace;
mod proxy;
mod reply;
mod request;
mod tls;
mod url;

pub use http::{Method, StatusCode};

pub use self::client::Client;
pub use self::error::{ErrorKind, HttpError};
pub(crate) use self::pace::RETRY_WINDOW;
pub use self::proxy::Proxies;
pub use self::reply::Reply;
pub use self::request::Request;
pub(crate) use self::tls::parse_certificates;
pub use self::tls::{Identity, TlsOptions, crypto_provider};
pub(crate) use self::url::is_loopback;
pub use self::url::{escape, redacted};
