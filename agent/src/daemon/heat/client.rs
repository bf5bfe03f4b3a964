//! Polls and signals Heat, with the settings that it finds on the node.

use std::mem::discriminant;
use std::path::Path;

use plimsoll_core::agent::HeatPoll;
use plimsoll_core::heat::{Deployment, OwedSignal, ServerMetadata, Transport};
use plimsoll_core::{Failure, Reason};
use plimsoll_remote::http::Client;
use plimsoll_remote::openstack::DeploymentClient;

use super::find;
use crate::config::HeatSettings;
use crate::daemon::client_trusting;

/// It keeps its Keystone token from one poll to the next.
#[derive(Default)]
pub struct HeatClient {
    /// `None` on a node that Heat did not make.
    connection: Option<Connection>,
}

struct Connection {
    settings: HeatSettings,
    transport: Transport,
    http: Client,
    heat: DeploymentClient,
}

impl HeatClient {
    /// Looks for the settings again if there were none, if they have changed, or if they may be
    /// wrong.
    pub async fn poll(
        &mut self,
        root: Option<&Path>,
        settings: &HeatSettings,
        distrust_settings: bool,
    ) -> HeatPoll {
        let is_current = self
            .connection
            .as_ref()
            .is_some_and(|it| it.settings == *settings);
        if distrust_settings || !is_current {
            match Connection::open(root, settings) {
                Ok(connection) => self.connection = connection,
                Err(failure) => return HeatPoll::BadSettings(failure),
            }
        }
        let Some(connection) = &mut self.connection else {
            return HeatPoll::NoHeat;
        };

        match connection
            .heat
            .poll()
            .await
            .and_then(ServerMetadata::from_json)
        {
            Ok(metadata) => HeatPoll::Listed {
                unsupported_transport: connection.follow_new_transport(&metadata).err(),
                deployments: metadata.deployments(),
            },
            Err(failure) => HeatPoll::Unreachable(failure),
        }
    }

    /// Sends each answer in turn, and says whether Heat accepted it. Only a poll can have found
    /// them owed.
    pub async fn signal(&self, signals: Vec<OwedSignal>) -> Vec<(Deployment, Result<(), Failure>)> {
        let Some(connection) = &self.connection else {
            return Vec::new();
        };

        let mut receipts = Vec::new();
        for OwedSignal { deployment, body } in signals {
            let receipt = connection.heat.signal(&deployment, &body).await;
            if receipt.is_ok() {
                tracing::info!(
                    deployment = deployment.id,
                    "Heat accepted the answer to {}",
                    deployment.resource
                );
            }
            receipts.push((deployment, receipt));
        }
        receipts
    }

    /// Whether Heat made this node, and is switched on. It contacts nothing.
    pub fn is_set_up(root: Option<&Path>, settings: &HeatSettings) -> Result<bool, Failure> {
        Ok(Connection::open(root, settings)?.is_some())
    }
}

impl Connection {
    fn open(root: Option<&Path>, settings: &HeatSettings) -> Result<Option<Self>, Failure> {
        if !settings.enabled() {
            return Ok(None);
        }
        let Some(transport) = find::transport(root.unwrap_or(Path::new("/")))? else {
            return Ok(None);
        };

        let http = client_trusting(settings.ca_file.as_deref())?;
        Ok(Some(Self {
            heat: DeploymentClient::new(http.clone(), &transport, settings.interface()),
            settings: settings.clone(),
            transport,
            http,
        }))
    }

    /// Heat announces a server's new transport through the old one.
    fn follow_new_transport(&mut self, metadata: &ServerMetadata) -> Result<(), Failure> {
        match metadata.transport() {
            Ok(Some(transport)) if discriminant(&transport) != discriminant(&self.transport) => {
                self.heat =
                    DeploymentClient::new(self.http.clone(), &transport, self.settings.interface());
                self.transport = transport;
                Ok(())
            }
            Err(failure) if failure.reason == Reason::UnsupportedTransport => Err(failure),
            _ => Ok(()),
        }
    }
}
