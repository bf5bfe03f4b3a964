//! Turns a state's arguments into the words of a rule.
//!
//! iptables tells two rules apart by the order of their matches, so the order is exactly that of
//! `build_rule` in <https://github.com/saltstack/salt/blob/v3008.4/salt/modules/iptables.py>.
//! A rule that Salt added is then found, and not added again.

use crate::error::{Result, bail};
use crate::python::{Dict, Value, has_word, shell_words, string_list};

/// The target and its options, which follow every match. Salt knows some more, of targets that are
/// no part of iptables itself.
const TARGET_OPTIONS: &str = "j jump add-set and-mark and-tos checksum-fill clamp-mss-to-pmtu \
    ctevents ctmask del-set ecn-tcp-remove exist expevents gateway helper label log-ip-options \
    log-level log-prefix log-tcp-options log-tcp-sequence log-uid map-set mask mss nfmask \
    nflog-group nflog-prefix nflog-range nflog-threshold notrack on-ip on-port or-mark or-tos \
    persistent queue-balance queue-bypass queue-num random random-fully reject-with restore \
    restore-mark sack-perm save-mark selctx set-class set-dscp set-dscp-class set-mark set-mss \
    set-tos set-xmark strip-options timeout timestamp to to-destination to-ports to-source \
    tproxy-mark ttl-dec ttl-inc ttl-set type wscale xor-mark xor-tos zone zone-orig zone-reply \
    dst-pfx hl-dec hl-inc hl-set queue-cpu-fanout src-pfx to-port";

struct RuleBuilder {
    /// Those that are not in `words` yet.
    arguments: Dict,
    words: Vec<String>,
}

/// What follows the chain on iptables' command line.
pub fn words(arguments: Dict) -> Result<Vec<String>> {
    let mut rule = RuleBuilder {
        arguments,
        words: Vec::new(),
    };

    rule.rename("target", "jump");
    if rule.arguments.get("match") != Some("policy".into()) {
        rule.rename("proto", "protocol");
    }
    rule.move_option("if", "-i")?;
    rule.move_option("of", "-o")?;
    rule.move_option("protocol", "-p")?;
    rule.add_matches()?;

    let target = rule.take_target();
    for (key, value) in rule.arguments.entries() {
        let key = key.to_string();
        let dashes = if key.len() == 1 { "-" } else { "--" };
        rule.add_option(&format!("{dashes}{key}"), &text_of(&value))?;
    }

    rule.words.extend(target);
    if rule.words.is_empty() {
        bail!("the rule is empty; give it a `jump`");
    }
    Ok(rule.words)
}

impl RuleBuilder {
    fn take(&self, key: &str) -> Option<Value> {
        self.arguments.remove(&key.into())
    }

    fn rename(&self, old: &str, new: &str) {
        if let Some(value) = self.take(old) {
            self.arguments.set(new, value);
        }
    }

    fn add_matches(&mut self) -> Result<()> {
        let modules = string_list(&self.take("match").unwrap_or_default()).join(",");
        for module in modules.split_terminator(',') {
            self.add_option("-m", module)?;
            if has_word("pknock quota2 recent", module.trim()) {
                self.move_option("name_", "--name")?;
            }
        }
        self.move_option("proto", "--proto")?;

        for set in string_list(&self.take("match-set").unwrap_or_default()) {
            self.add_option("-m", "set")?;
            self.add_option("--match-set", &set)?;
        }

        if let Some(states) = self.take("connstate") {
            self.load_once("state");
            self.add_option("--state", &text_of(&states))?;
        }
        self.move_option("dport", "--dport")?;
        self.move_option("sport", "--sport")?;
        self.add_ports("dports")?;
        self.add_ports("sports")?;

        if let Some(comment) = self.take("comment") {
            self.load_once("comment");
            self.words.push("--comment".into());
            self.words.push(as_one_word(&comment.to_string()));
        }
        if self.arguments.get("set").is_some_and(|set| set.is_true()) {
            self.move_option("set", "--match-set")?;
        }
        Ok(())
    }

    /// If any of the ports is negated, the whole list is.
    fn add_ports(&mut self, key: &str) -> Result<()> {
        let Some(ports) = self.take(key) else {
            return Ok(());
        };

        let mut mark = "";
        let mut bare = Vec::new();
        for port in string_list(&ports) {
            if negated(&port).is_some() {
                mark = "!";
            }
            bare.push(negated(&port).unwrap_or(&port).to_owned());
        }

        self.load_once("multiport");
        self.add_option(&format!("--{key}"), &format!("{mark}{}", bare.join(",")))
    }

    fn take_target(&self) -> Vec<String> {
        let mut words = Vec::new();
        for key in TARGET_OPTIONS.split(' ') {
            let Some(value) = self.take(key).as_ref().map(text_of) else {
                continue;
            };
            words.push(format!("--{key}"));
            if !value.is_empty() {
                words.push(as_one_word(&value));
            }
        }
        words
    }

    fn load_once(&mut self, module: &str) {
        if !self.words.windows(2).any(|pair| pair == ["-m", module]) {
            self.words.extend(["-m".into(), module.into()]);
        }
    }

    fn move_option(&mut self, key: &str, flag: &str) -> Result<()> {
        match self.take(key) {
            Some(value) => self.add_option(flag, &text_of(&value)),
            None => Ok(()),
        }
    }

    /// The value may be several words, as that of `tcp-flags` is.
    fn add_option(&mut self, flag: &str, value: &str) -> Result<()> {
        if negated(value).is_some() {
            self.words.push("!".into());
        }
        self.words.push(flag.into());
        self.words
            .extend(shell_words::split(negated(value).unwrap_or(value))?);
        Ok(())
    }
}

/// What follows a leading `!` or `not`, if there is one.
fn negated(value: &str) -> Option<&str> {
    let rest = value.strip_prefix('!').or(value.strip_prefix("not"))?;
    Some(rest.trim_start())
}

fn text_of(value: &Value) -> String {
    value.given().map(Value::to_string).unwrap_or_default()
}

/// Salt puts the text in double quotes and splits it as a shell would. Text that would come apart
/// that way is taken as it is.
fn as_one_word(text: &str) -> String {
    match shell_words::split(&format!("\"{text}\"")).as_deref() {
        Ok([word]) => word.clone(),
        _ => text.to_owned(),
    }
}
