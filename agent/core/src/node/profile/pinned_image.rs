//! Keeps the sandbox image pinned, so that the kubelet does not collect it when the disk fills.
//!
//! containerd pins it only as it pulls it. One that was preloaded or pulled earlier has no pin, and
//! a node that cannot pull it again then starts no pod: see `getLabels` in
//! <https://github.com/containerd/containerd/blob/v1.7.27/pkg/cri/server/image_pull.go>.

use std::time::Duration;

use crate::Failure;
use crate::engine::{PlanContext, Resource, ResourcePlan};
use crate::machine::{Action, Command, Files};
use crate::node::effective::{NodeConfig, containerd};
use crate::node::{Component, Version};

const PIN: &str = "io.cri-containerd.pinned=pinned";
const KNOWS_THE_PIN: Version = Version(1, 7);
const TIME_LIMIT: Duration = Duration::from_secs(20);

/// An image that has containerd's pin, if the node has the image at all.
#[derive(Clone)]
pub(super) struct PinnedImage {
    /// In full, as containerd stores it.
    pub name: String,
    ctr: String,
    socket: String,
}

impl PinnedImage {
    /// `None` unless the node's files name a sandbox image, and its containerd has pins and `ctr`.
    pub fn sandbox_of(files: &dyn Files, node: &NodeConfig) -> Option<Self> {
        let program = node.program(Component::Containerd);
        if node.cri() != Some(Component::Containerd) || node.versions.containerd? < KNOWS_THE_PIN {
            return None;
        }

        let image = containerd::cri_text(&program.settings.value, &["sandbox_image"])?;
        let ctr = program.binary.as_ref()?.with_file_name("ctr");
        let is_name = image
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "._-:/@".contains(c));
        (is_name && files.exists(&ctr) == Ok(true)).then(|| Self {
            name: full_name(image),
            ctr: ctr.to_string_lossy().into_owned(),
            socket: containerd::socket(program).to_string_lossy().into_owned(),
        })
    }

    fn images_command(&self, arguments: &[&str]) -> Command {
        let common = ["--address", &self.socket, "--namespace", "k8s.io", "images"];
        Command {
            time_limit: TIME_LIMIT,
            ..Command::new(&self.ctr, common.iter().chain(arguments).copied())
        }
    }
}

impl Resource for PinnedImage {
    /// A pin is no reason to fail a pass, so a question that gets no answer waits for the next.
    fn plan(&self, context: &PlanContext<'_>) -> Result<ResourcePlan, Failure> {
        let name = &self.name;
        let list = self.images_command(&["list", &format!("name==\"{name}\"")]);
        let Some(listed) = context.machine.query(&list).ok().filter(|it| it.code == 0) else {
            return Ok(ResourcePlan::Holds(format!(
                "containerd did not say whether {name} is pinned"
            )));
        };

        let mut rows = listed.stdout.lines();
        Ok(match rows.find(|row| row.split(' ').next() == Some(name)) {
            None => ResourcePlan::Holds(format!("{name} has not been pulled yet")),
            Some(row) if row.contains(PIN) => ResourcePlan::Holds(format!("{name} is pinned")),
            Some(_) => {
                let label = Action::Tool(self.images_command(&["label", name, PIN]));
                ResourcePlan::change(
                    format!("pin {name}"),
                    [("pinned", true.into())],
                    vec![label],
                )
            }
        })
    }
}

/// As `ParseDockerRef` in <https://github.com/distribution/reference/blob/v0.6.0/normalize.go>.
fn full_name(image: &str) -> String {
    let (host, path) = match image.split_once('/') {
        Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
        _ => ("docker.io", image),
    };
    let library = if host == "docker.io" && !path.contains('/') {
        "library/"
    } else {
        ""
    };

    match path.split_once('@') {
        // A digest takes the place of the tag.
        Some((tagged, digest)) => {
            let path = tagged.split(':').next().unwrap_or(tagged);
            format!("{host}/{library}{path}@{digest}")
        }
        None if path.contains(':') => format!("{host}/{library}{path}"),
        None => format!("{host}/{library}{path}:latest"),
    }
}

#[cfg(test)]
mod tests {
    use super::full_name;

    #[test]
    fn a_name_is_completed_as_containerd_stores_it() {
        for (written, stored) in [
            ("pause", "docker.io/library/pause:latest"),
            ("edge/pause:3", "docker.io/edge/pause:3"),
            ("localhost/pause:3", "localhost/pause:3"),
            (
                "images.example:5000/pause",
                "images.example:5000/pause:latest",
            ),
            (
                "images.example/pause:3@sha256:ab",
                "images.example/pause@sha256:ab",
            ),
        ] {
            assert_eq!(full_name(written), stored);
        }
    }
}
