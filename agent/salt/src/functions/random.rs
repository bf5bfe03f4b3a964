//! The `random` functions and filters. With a seed they give what Salt gives. Without one they give
//! a node the same on every pass, so that a file which holds a random choice settles.
//!
//! <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/mod_random.py>

use plimsoll_core::digest::Algorithm;

use super::RenderSession;
use crate::error::Result;
use crate::python::random::Random;
use crate::python::{CallArgs, Value, format, work};

/// Seeding a generator takes about as long as this many steps of a template.
const SEEDING_STEPS: usize = 100;

/// Calls a function of `random`, or one of [`crate::jinja::RANDOM_FILTERS`].
pub fn call(session: &mut RenderSession<'_>, name: &str, args: &CallArgs) -> Result<Value> {
    work::spend(SEEDING_STEPS)?;

    Ok(match name {
        "random" => {
            let items = args.bind(["seq"])?[0].items()?;
            if items.is_empty() {
                return Ok(Value::missing("there is nothing to choose from".into()));
            }
            let at = generator(session, &Value::None, args)?.below(items.len() as i64)?;
            items[at as usize].clone()
        }
        "random.seed" => {
            let [range, hash] = args.bind(["range", "hash"])?;
            let id = || session.tree.grains().get("id").unwrap_or_default();
            let seed = hash.given().cloned().unwrap_or_else(id);
            Random::seeded(&seed)?
                .below(range.or(10_i64).int()?)?
                .into()
        }
        "random.rand_int" => {
            let [start, end, seed] = args.bind(["start", "end", "seed"])?;
            let start = start.or(1_i64).int()?;
            let count = end
                .or(10_i64)
                .int()?
                .saturating_sub(start)
                .saturating_add(1);
            (start + generator(session, &seed, args)?.below(count)?).into()
        }
        "random.sample" | "random_sample" => {
            let [items, size, seed] = args.bind(["value", "size", "seed"])?;
            let size = usize::try_from(size.int()?).map_err(|_| "the size is negative")?;
            let mut random = generator(session, &hashed(&seed), args)?;
            random.sample(items.items()?, size)?.into()
        }
        _ => {
            let [items, seed] = args.bind(["value", "seed"])?;
            let mut random = generator(session, &hashed(&seed), args)?;
            random.sample(items.items()?, items.len()?)?.into()
        }
    })
}

/// Salt's `sample` seeds with the hash of what it is given.
fn hashed(seed: &Value) -> Value {
    let hash = |seed: &Value| Algorithm::Sha512.hex(seed.to_string().as_bytes());
    seed.given().map(hash).into()
}

/// Without a seed, the draw depends on the node, the arguments, and how often this template has
/// drawn with them. So neither an edit elsewhere nor a new bundle changes it.
fn generator(session: &RenderSession<'_>, seed: &Value, args: &CallArgs) -> Result<Random> {
    if let Some(seed) = seed.given() {
        return Random::seeded(seed);
    }

    let arguments = vec![args.positional.clone().into(), args.named.clone().into()];
    let arguments = format::repr(&arguments.into());
    let earlier = session
        .draws
        .get(&arguments)
        .unwrap_or(Value::Int(0))
        .int()?;
    session.draws.set(arguments.as_str(), earlier + 1);

    Random::seeded(&format!("{} {earlier} {arguments}", session.tree.id()).into())
}
