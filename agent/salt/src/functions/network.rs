//! The `network` functions, answered from the grains.

use crate::error::Result;
use crate::jinja::ip_filters;
use crate::python::{CallArgs, Dict, Value, nested, ops};

pub fn call(grains: &Dict, function: &str, args: &CallArgs) -> Result<Value> {
    let grain = |path: String| nested::get(grains, &path).unwrap_or_else(|| Vec::new().into());
    let within = |address: &Value, cidr: &Value| {
        let parse = |value: &Value| value.as_str().and_then(ip_filters::parse);
        parse(cidr)
            .zip(parse(address))
            .is_some_and(|(net, address)| net.contains(&address))
    };
    Ok(match function {
        "get_hostname" => grain("nodename".into()),
        "get_fqdn" => grain("fqdn".into()),
        "hw_addr" => grain(format!("hwaddr_interfaces:{}", args.bind(["iface"])?[0])),
        "interface_ip" => ops::index(
            &grain(format!("ip4_interfaces:{}", args.bind(["iface"])?[0])),
            &Value::Int(0),
        )
        .unwrap_or("".into()),
        "ip_in_subnet" => args
            .bind(["ip_addr", "cidr"])
            .map(|[address, cidr]| within(&address, &cidr))?
            .into(),
        "in_subnet" => {
            let [cidr] = args.bind(["cidr"])?;
            [grain("ipv4".into()).items()?, grain("ipv6".into()).items()?]
                .concat()
                .iter()
                .any(|address| within(address, &cidr))
                .into()
        }
        _ => {
            let [interface, with_loopback, cidr] =
                args.bind(["interface", "include_loopback", "cidr"])?;
            let family = if function.ends_with('6') { 6 } else { 4 };
            let all = grain(interface.given().map_or(format!("ipv{family}"), |name| {
                format!("ip{family}_interfaces:{name}")
            }));
            let is_loopback = |address: &Value| {
                within(address, &"127.0.0.0/8".into()) || within(address, &"::1".into())
            };
            let loopback_wanted = with_loopback.is_true() || interface.as_str() == Some("lo");
            let wanted = |address: &Value| {
                (loopback_wanted || !is_loopback(address))
                    && cidr.given().is_none_or(|cidr| within(address, cidr))
            };
            all.items()?.into_iter().filter(wanted).collect()
        }
    })
}
