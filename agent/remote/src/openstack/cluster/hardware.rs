//! Finds out how much hardware is free for each group. Placement is asked first, as Nova asks it;
//! then Ironic; and for a credential that may read neither, Nova says which machines were given up
//! lately. Each question is put at most once in a reading of the cluster.

use plimsoll_core::group::{
    DeletedServer, Flavor, HARDWARE, IronicNode, PlacementRequest, PoolServers, Properties,
    QuotaUsage, ServiceReading, pool_usage, whole_pool,
};
use plimsoll_core::{Failure, Reason};

use super::MagnumCluster;
use super::node_group::GroupDraft;
use super::quota::reading;
use crate::openstack::magnum::WorkerGroup;
use crate::openstack::nova::{Aggregate, ServerIndex};

/// The answers that one reading of the cluster has had so far.
pub(super) struct HardwareReader<'a> {
    cloud: &'a MagnumCluster,
    workers: &'a [WorkerGroup],
    servers: Option<&'a ServerIndex>,
    candidates: Vec<(PlacementRequest, ServiceReading<i64>)>,
    aggregates: Option<ServiceReading<Vec<Aggregate>>>,
    disabled_zones: Option<ServiceReading<Vec<String>>>,
    machines: Option<ServiceReading<Vec<IronicNode>>>,
    /// Each with its flavor.
    deleted: Option<ServiceReading<Vec<(String, DeletedServer)>>>,
}

impl<'a> HardwareReader<'a> {
    pub fn new(
        cloud: &'a MagnumCluster,
        workers: &'a [WorkerGroup],
        servers: Option<&'a ServerIndex>,
    ) -> Self {
        Self {
            cloud,
            workers,
            servers,
            candidates: Vec::new(),
            aggregates: None,
            disabled_zones: None,
            machines: None,
            deleted: None,
        }
    }

    /// Charges a node of the group to the limit `hardware`, or lists that as unchecked.
    pub async fn charge(&mut self, draft: &mut GroupDraft, flavor: &Flavor) {
        let usage = match self.count(draft, flavor).await {
            Ok(Some(usage)) => ServiceReading::Read(usage),
            Ok(None) => ServiceReading::Unavailable,
            Err(failure) => ServiceReading::Failed(failure),
        };
        draft.group.quota.charge(HARDWARE, &flavor.pool(), usage, 1);
    }

    async fn count(
        &mut self,
        draft: &mut GroupDraft,
        flavor: &Flavor,
    ) -> Result<Option<QuotaUsage>, Failure> {
        if let Some(limit) = self.ask_placement(draft, flavor).await? {
            return Ok(Some(QuotaUsage {
                limit,
                ..QuotaUsage::default()
            }));
        }
        if self.zone_is_disabled(draft).await? {
            return Ok(Some(QuotaUsage::default()));
        }

        let mut names = vec![flavor.id.clone(), flavor.name.clone()];
        let Some(class) = flavor.custom_class() else {
            draft.group.flavor_servers = self.servers.map(|servers| servers.of_pool(&names).count);
            return Ok(None);
        };

        let Some(index) = self.servers else {
            let cause = "Nova did not list them";
            return Err(Failure::cannot(
                Reason::QuotaUnknown,
                "count servers of",
                class,
                cause,
            ));
        };
        let mut others = index.flavors();
        for worker in self.workers {
            others.extend(worker.body.flavor_id.as_deref());
        }
        for other in others {
            self.add_if_of_class(&mut names, other, &class).await?;
        }

        let servers = index.of_pool(&names);
        draft.group.flavor_servers = Some(servers.count);
        draft.group.quota.pool.flavors = names;

        let usage = self.ask_ironic(draft, flavor, &servers).await?;
        match usage {
            Some(_) => draft.group.quota.pool.is_from_ironic = true,
            None => self.add_deleted(draft, &class).await?,
        }
        Ok(usage)
    }

    /// `None` if Placement will not say.
    async fn ask_placement(
        &mut self,
        draft: &mut GroupDraft,
        flavor: &Flavor,
    ) -> Result<Option<i64>, Failure> {
        if flavor.extra_specs.is_none() {
            return Ok(None);
        }

        // The flavor alone comes first: for most credentials the image and the zone do not matter.
        let by_flavor = flavor.placement_request(&draft.needs, &Properties::new());
        if self.servers_that_fit(by_flavor).await?.is_none() {
            return Ok(None);
        }

        let mut request = self.request_with_image(draft, flavor).await?;
        request.aggregates = self.aggregates_of_zone(draft).await?;
        self.servers_that_fit(request).await
    }

    async fn servers_that_fit(
        &mut self,
        request: PlacementRequest,
    ) -> Result<Option<i64>, Failure> {
        if let Some((_, known)) = self.candidates.iter().find(|(asked, _)| *asked == request) {
            return Ok(known.available()?.copied());
        }

        let session = &self.cloud.session;
        let answer = self
            .cloud
            .placement
            .servers_that_fit(session, &request)
            .await;
        let answer = reading(answer, "free hardware from Placement");

        self.candidates.push((request, answer.clone()));
        Ok(answer.available()?.copied())
    }

    async fn request_with_image(
        &self,
        draft: &mut GroupDraft,
        flavor: &Flavor,
    ) -> Result<PlacementRequest, Failure> {
        let mut properties = Properties::new();

        if let Some(name) = &draft.image {
            let image = self.cloud.glance.image(&self.cloud.session, name).await;
            match reading(image, &format!("image {name}")).available()? {
                Some(image) => properties = image.clone(),
                None => draft.group.quota.remarks.push(format!(
                    "Glance does not show image {name}, so hardware leaves out what it requires"
                )),
            }
        }
        Ok(flavor.placement_request(&draft.needs, &properties))
    }

    /// None for the default zone, whose hosts are in no aggregate. Nova then asks for any host.
    async fn aggregates_of_zone(&mut self, draft: &mut GroupDraft) -> Result<Vec<String>, Failure> {
        let Some(zone) = &draft.group.settings.zone else {
            return Ok(Vec::new());
        };

        let aggregates = match &self.aggregates {
            Some(known) => known,
            None => {
                let listed = self.cloud.nova.aggregates(&self.cloud.session).await;
                self.aggregates.insert(reading(listed, "Nova's aggregates"))
            }
        };
        let Some(aggregates) = aggregates.available()? else {
            draft.group.quota.remarks.push(format!(
                "Nova does not show which hosts are in zone {zone}, so hardware counts every zone"
            ));
            return Ok(Vec::new());
        };

        let all = aggregates.iter();
        let in_zone = all.filter(|it| it.availability_zone.as_ref() == Some(zone));
        Ok(in_zone.map(|it| it.uuid.clone()).collect())
    }

    /// This is all that Nova tells a project of its disabled hosts.
    async fn zone_is_disabled(&mut self, draft: &mut GroupDraft) -> Result<bool, Failure> {
        let Some(zone) = &draft.group.settings.zone else {
            return Ok(false);
        };

        let disabled = match &self.disabled_zones {
            Some(known) => known,
            None => {
                let listed = self.cloud.nova.disabled_zones(&self.cloud.session).await;
                self.disabled_zones.insert(reading(listed, "Nova's zones"))
            }
        };

        let is_disabled = disabled.available()?.is_some_and(|all| all.contains(zone));
        if is_disabled {
            let remark = format!("every host of zone {zone} is disabled");
            draft.group.quota.remarks.push(remark);
        }
        Ok(is_disabled)
    }

    /// Adds the flavor's id and name to `names`, if it asks for this class.
    async fn add_if_of_class(
        &self,
        names: &mut Vec<String>,
        flavor: &str,
        class: &str,
    ) -> Result<(), Failure> {
        if names.iter().any(|name| name == flavor) {
            return Ok(());
        }

        let found = self
            .cloud
            .nova
            .find_flavor(&self.cloud.session, flavor)
            .await?;
        if let Some(found) = found.filter(|it| it.custom_class().as_deref() == Some(class)) {
            names.extend([found.id, found.name]);
        }
        Ok(())
    }

    /// `None` if Ironic will not say, or if what it lists is not the project's pool.
    async fn ask_ironic(
        &mut self,
        draft: &mut GroupDraft,
        flavor: &Flavor,
        servers: &PoolServers,
    ) -> Result<Option<QuotaUsage>, Failure> {
        if !flavor.is_bare_metal() {
            return Ok(None);
        }
        if self.machines.is_none() {
            let listed = self.cloud.ironic.machines(&self.cloud.session).await;
            self.machines = Some(reading(listed, "Ironic's nodes"));
        }

        let listed = self
            .machines
            .as_ref()
            .map_or(Ok(None), |it| it.available())?;
        let Some(pool) = listed.and_then(|all| whole_pool(all, &flavor.pool(), servers)) else {
            return Ok(None);
        };

        let request = self.request_with_image(draft, flavor).await?;
        Ok(Some(pool_usage(&pool, &request, servers)))
    }

    /// Notes the servers of this class that were deleted lately.
    async fn add_deleted(&mut self, draft: &mut GroupDraft, class: &str) -> Result<(), Failure> {
        if self.deleted.is_none() {
            let listed = self.cloud.nova.deleted_servers(&self.cloud.session).await;
            self.deleted = Some(reading(listed, "the servers that were deleted lately"));
        }

        let pool = &mut draft.group.quota.pool;
        let listed = self
            .deleted
            .as_ref()
            .map_or(Ok(None), |it| it.available())?;
        for (flavor, server) in listed.map_or(&[][..], Vec::as_slice) {
            self.add_if_of_class(&mut pool.flavors, flavor, class)
                .await?;
            if pool.flavors.contains(flavor) {
                pool.deleted.push(server.clone());
            }
        }
        Ok(())
    }
}
