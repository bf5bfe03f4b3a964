//! Resources for the states that need nothing but a `plan`.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use plimsoll_core::Failure;
use plimsoll_core::engine::{PlanContext, Resource};

use super::plan::deferred;
use super::{BuildResult, PlanResult};

/// A state that is known to fail, and does so when its turn comes.
pub struct FailingResource(pub Failure);

impl Resource for FailingResource {
    fn plan(&self, _: &PlanContext<'_>) -> PlanResult {
        Err(self.0.clone())
    }
}

struct ClosureResource {
    path: Option<PathBuf>,
    plan: Box<dyn Fn(&PlanContext<'_>) -> PlanResult>,
}

impl Resource for ClosureResource {
    fn plan(&self, context: &PlanContext<'_>) -> PlanResult {
        (self.plan)(context)
    }

    fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }
}

/// For a state that tells the engine of no path and no unit.
pub fn closure_resource(plan: impl Fn(&PlanContext<'_>) -> PlanResult + 'static) -> BuildResult {
    Ok(Rc::new(ClosureResource {
        path: None,
        plan: Box::new(plan),
    }))
}

/// For a state that keeps a path as declared.
pub fn path_resource(
    path: PathBuf,
    plan: impl Fn(&PlanContext<'_>, &Path) -> PlanResult + 'static,
) -> BuildResult {
    Ok(Rc::new(ClosureResource {
        path: Some(path.clone()),
        plan: Box::new(move |context| plan(context, &path)),
    }))
}

/// For a state that runs the system's own tools. It is deferred in an offline root.
pub fn live_resource(plan: impl Fn(&PlanContext<'_>) -> PlanResult + 'static) -> BuildResult {
    closure_resource(move |context| {
        if context.machine.is_live() {
            plan(context)
        } else {
            Ok(deferred())
        }
    })
}
