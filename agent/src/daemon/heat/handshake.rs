//! Carries out the ledger's plan against Heat. An answer is stored before it is sent, and sent only
//! straight after a poll that lists its deployment.

use std::mem::discriminant;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use plimsoll_core::heat::{self, Answer, Deployment, Ledger, Transport, Work};
use plimsoll_core::{Failure, Reason};
use plimsoll_host::bundle::Store;
use plimsoll_host::state::StateDir;
use plimsoll_host::text;
use plimsoll_remote::heat::Heat;
use plimsoll_remote::http::{Client, Tls};
use serde_json::{Map, Value};

use super::super::Contact;
use super::super::settings::HeatSettings;
use super::find;
use crate::commands::bundle;

const LEDGER: &str = "deployments";
const INPUTS: &str = "inputs";

pub struct Handshake {
    state: StateDir,
    ledger: Ledger,
    client: Client,
    transport: Transport,
    heat: Heat,
    pub settings: HeatSettings,
}

pub struct Round {
    pub work: Option<Work>,
    pub delivered: bool,
    pub contact: Contact,
}

impl Handshake {
    /// `None` on a node that Heat did not make.
    pub fn open(
        root: Option<&Path>,
        state: &StateDir,
        settings: &HeatSettings,
    ) -> Result<Option<Self>, Failure> {
        if !settings.enabled() {
            return Ok(None);
        }
        let Some(transport) = find::transport(root.unwrap_or(Path::new("/")))? else {
            return Ok(None);
        };
        let ca_pem = settings.ca_file.as_deref().map(text::read).transpose()?;
        let client = Client::new(&Tls {
            ca_pem,
            ..Tls::default()
        })?;
        Ok(Some(Self {
            ledger: state.load(LEDGER)?.unwrap_or_default(),
            heat: Heat::new(client.clone(), &transport, settings.interface()),
            state: state.clone(),
            settings: settings.clone(),
            client,
            transport,
        }))
    }

    /// Takes over from an earlier handshake, whose ledger may hold what a full disk refused.
    pub fn succeed(&mut self, earlier: Self) {
        self.ledger = earlier.ledger;
    }

    pub fn has_joined(&self) -> bool {
        self.ledger.has_joined()
    }

    /// Polls, and sends the answers that are owed.
    pub async fn round(&mut self) -> Round {
        let metadata = match self.heat.poll().await {
            Ok(metadata) => metadata,
            Err(failure) => {
                return Round {
                    work: None,
                    delivered: false,
                    contact: Contact::Waiting(Some(failure)),
                };
            }
        };
        let plan = self.ledger.plan(&heat::listed(&metadata));
        let mut round = Round {
            work: plan.work,
            delivered: false,
            contact: Contact::Fine,
        };
        for (deployment, body) in &plan.signals {
            match self.heat.signal(deployment, body).await {
                Ok(()) => {
                    tracing::info!(
                        deployment = deployment.id,
                        "Heat accepted the answer to {}",
                        deployment.resource
                    );
                    self.ledger.accepted(deployment);
                    round.delivered = true;
                }
                Err(failure) if deployment.signal.is_err() => {
                    round.contact = Contact::Broken(failure)
                }
                Err(failure) => round.contact = Contact::Waiting(Some(failure)),
            }
        }
        if let Err(failure) = self.save().and(self.follow_new_transport(&metadata)) {
            round.contact = Contact::Broken(failure);
        }
        round
    }

    /// Stores them for every later pass. A bundle among them is put in use at once: Heat paces its own updates.
    pub fn take_inputs(
        &self,
        mut inputs: Map<String, Value>,
        bundles: &bundle::Settings,
    ) -> Result<(), Failure> {
        let mut take = |name| {
            inputs
                .remove(name)
                .and_then(|it| it.as_str().map(str::to_owned))
                .unwrap_or_default()
        };
        let (mut encoded, signature) = (take("bundle"), take("bundle_signature"));
        encoded.retain(|c| !c.is_ascii_whitespace());
        if !encoded.is_empty() {
            const ORIGIN: &str = "the input `bundle`";
            let not_base64 = |_| {
                Failure::cannot(
                    Reason::BundleInvalid,
                    "accept the bundle from",
                    ORIGIN,
                    "it is not base64",
                )
            };
            let (store, packed) = (
                Store::new(self.state.clone()),
                BASE64_STANDARD.decode(encoded).map_err(not_base64)?,
            );
            store.activate(store.offer(ORIGIN, &packed, &signature, &bundles.public_keys)?)?;
        }
        self.state.save(INPUTS, &inputs)
    }

    /// The answer goes out with the next round, even if it could not be stored; that round says so.
    pub fn finish(&mut self, deployments: &[Deployment], answer: &Answer) {
        for deployment in deployments {
            let (id, action, reason) = (
                &deployment.id,
                &deployment.action,
                answer.failure.as_ref().map(|it| it.reason.as_str()),
            );
            tracing::info!(
                deployment = id,
                reason,
                "finished {action} of {}",
                deployment.resource
            );
            self.ledger.finish(deployment, answer);
        }
        let _ = self.save();
    }

    fn save(&self) -> Result<(), Failure> {
        if self.ledger == Ledger::default() {
            Ok(())
        } else {
            self.state.save(LEDGER, &self.ledger)
        }
    }

    /// Heat announces a server's new transport through the old one.
    fn follow_new_transport(&mut self, metadata: &Value) -> Result<(), Failure> {
        let announced = Transport::from_metadata("the server's metadata", metadata);
        match announced {
            Ok(Some(transport)) if discriminant(&transport) != discriminant(&self.transport) => {
                self.heat = Heat::new(self.client.clone(), &transport, self.settings.interface());
                self.transport = transport;
                Ok(())
            }
            Err(failure) if failure.reason == Reason::UnsupportedTransport => Err(failure),
            _ => Ok(()),
        }
    }
}
