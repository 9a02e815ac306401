//! One rule: which connections it covers, and what it sets for them.

use std::fmt;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use crate::key::normal_name;
use crate::origin::{bad_value, quoted};
use crate::value::{TOS_ACCEPTED, format_switch, format_tos, parse_switch, parse_tos};
use crate::{Fabrics, Mode, Origin, Rails, Role, rails, subnet};

/// Every condition given must hold; a list holds if any of its items does.
/// It displays in the compact form that `RSRUST_RULES` takes.
#[derive(Clone, Debug)]
pub struct Rule {
    pub origin: Origin,
    programs: Vec<String>,
    role: Option<Role>,
    pub(crate) subnets: Vec<IpNet>,
    pub(crate) ports: Vec<RangeInclusive<u16>>,
    pub(crate) mode: Option<Mode>,
    pub(crate) fabrics: Option<Fabrics>,
    pub(crate) stock: Option<bool>,
    pub(crate) dial_public: Option<bool>,
    pub(crate) trust_hosts: Option<bool>,
    pub(crate) tos: Option<Option<u8>>,
    pub(crate) rails: Option<Rails>,
    for_this_program: bool,
}

impl Rule {
    pub(crate) fn new(origin: Origin) -> Self {
        Self {
            origin,
            programs: Vec::new(),
            role: None,
            subnets: Vec::new(),
            ports: Vec::new(),
            mode: None,
            fabrics: None,
            stock: None,
            dial_public: None,
            trust_hosts: None,
            tos: None,
            rails: None,
            for_this_program: true,
        }
    }

    /// Reads `role=client port=80,443 mode=off`.
    pub(crate) fn parse_compact(text: &str, origin: Origin) -> Result<Self, String> {
        let mut rule = Self::new(origin);
        let mut seen = Vec::new();
        for word in without_spaces_around(',', &without_spaces_around('=', text)).split_whitespace()
        {
            let (name, value) = word.split_once('=').ok_or_else(|| {
                bad_value("word", word, "name=value, as in 'port=22 mode=off; port=80 mode=eager'")
            })?;
            let name = normal_name(name);
            if seen.contains(&name) {
                return Err(format!("{name} appears twice in one rule; separate rules with ';'"));
            }
            rule.set(&name, value)?;
            seen.push(name);
        }
        rule.check()?;
        Ok(rule)
    }

    pub(crate) fn set(&mut self, name: &str, text: &str) -> Result<(), String> {
        let bad = |accepted| bad_value(name, text, accepted);
        let switch = || parse_switch(text).ok_or_else(|| bad("on or off"));
        match name {
            "program" => {
                let named = |name: &str| (!name.is_empty()).then(|| name.to_owned());
                self.programs = list(text, named).ok_or_else(|| bad("a name or a full path"))?;
            }
            "role" => {
                let role = Role::from_name(&text.to_ascii_lowercase());
                self.role = Some(role.ok_or_else(|| bad("client or server"))?);
            }
            "subnet" => {
                self.subnets = list(text, subnet::parse)
                    .ok_or_else(|| bad("an address or a range such as 10.0.0.0/24 or fd00::/8"))?;
            }
            "port" => {
                self.ports = list(text, parse_ports)
                    .ok_or_else(|| bad("a port from 1 to 65535 or a range such as 5000-5010"))?;
            }
            "mode" => self.mode = Some(Mode::parse(text).ok_or_else(|| bad(Mode::ACCEPTED))?),
            "fabric" => {
                self.fabrics = Some(Fabrics::parse(text).ok_or_else(|| bad(Fabrics::ACCEPTED))?);
            }
            "stock" => self.stock = Some(switch()?),
            "dial_public" => self.dial_public = Some(switch()?),
            "trust_hosts" => self.trust_hosts = Some(switch()?),
            "tos" => self.tos = Some(parse_tos(text).ok_or_else(|| bad(TOS_ACCEPTED))?),
            "rails" | "device" | "rail_subnet" if self.rails.is_some() => {
                return Err("a rule sets only one of rails, device and rail_subnet".into());
            }
            "rails" => self.rails = Some(Rails::parse(text).ok_or_else(|| bad(rails::ACCEPTED))?),
            "device" => {
                self.rails = Some(
                    Rails::parse_device(text)
                        .ok_or_else(|| bad("one RDMA device, such as mlx5_0"))?,
                );
            }
            "rail_subnet" => {
                let subnet = subnet::parse(text).filter(|it| it.prefix_len() < it.max_prefix_len());
                self.rails = Some(Rails::Subnet(
                    subnet.ok_or_else(|| bad("a range such as 192.168.0.0/24"))?,
                ));
            }
            _ => {
                return Err(format!(
                    "a rule has no {}; expected program, role, subnet, port, mode, fabric, stock, \
                     dial_public, trust_hosts, tos, rails, device or rail_subnet (other settings go above the first rule)",
                    quoted(name)
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match (self.mode, self.fabrics, self.stock, self.dial_public, self.trust_hosts, self.tos) {
            (None, None, None, None, None, None) if self.rails.is_none() => {
                Err("the rule sets nothing; expected mode, \
                fabric, stock, dial_public, trust_hosts, tos, rails, device or rail_subnet"
                    .into())
            }
            _ => Ok(()),
        }
    }

    pub fn is_for_this_program(&self) -> bool {
        self.for_this_program
    }

    pub(crate) fn names_programs(&self) -> bool {
        !self.programs.is_empty()
    }

    /// `paths` are the names under which this process runs. A trailing `*` matches any ending.
    pub(crate) fn resolve_program(&mut self, paths: &[String]) {
        let matches = |pattern: &str, path: &str| {
            let file_name = path.rsplit_once('/').map_or(path, |(_, name)| name);
            let subject = if pattern.contains('/') { path } else { file_name };
            pattern.strip_suffix('*').map_or(subject == pattern, |start| subject.starts_with(start))
        };
        self.for_this_program =
            any_or_empty(&self.programs, |name| paths.iter().any(|path| matches(name, path)));
    }

    pub(crate) fn covers_service(&self, role: Role, server_port: u16) -> bool {
        self.role.is_none_or(|own| own == role)
            && any_or_empty(&self.ports, |ports| ports.contains(&server_port))
    }
}

fn any_or_empty<T>(items: &[T], holds: impl Fn(&T) -> bool) -> bool {
    items.is_empty() || items.iter().any(holds)
}

fn list<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<T>> {
    text.split(',').map(|item| parse(item.trim())).collect()
}

fn parse_ports(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let (first, last) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
    (0 < first && first <= last).then_some(first..=last)
}

fn without_spaces_around(mark: char, text: &str) -> String {
    text.split(mark).map(str::trim).collect::<Vec<_>>().join(&mark.to_string())
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ports = |range: &RangeInclusive<u16>| match (range.start(), range.end()) {
            (first, last) if first == last => first.to_string(),
            (first, last) => format!("{first}-{last}"),
        };
        let fields: [(&str, Vec<String>); 10] = [
            ("program", self.programs.clone()),
            ("role", self.role.iter().map(|role| role.name().into()).collect()),
            ("subnet", self.subnets.iter().map(IpNet::to_string).collect()),
            ("port", self.ports.iter().map(ports).collect()),
            ("mode", self.mode.iter().map(|mode| mode.name().into()).collect()),
            ("fabric", self.fabrics.iter().map(Fabrics::to_string).collect()),
            ("stock", self.stock.into_iter().map(format_switch).collect()),
            ("dial_public", self.dial_public.into_iter().map(format_switch).collect()),
            ("trust_hosts", self.trust_hosts.into_iter().map(format_switch).collect()),
            ("tos", self.tos.into_iter().map(format_tos).collect()),
        ];
        let given = fields.iter().filter(|(_, items)| !items.is_empty());
        let given =
            given.map(|(name, items)| (*name, items.join(","))).chain(self.rails.map(Rails::show));
        let words: Vec<_> = given.map(|(name, value)| format!("{name}={value}")).collect();
        f.write_str(&words.join(" "))
    }
}
