//! What the settings and rules together say about one connection. Nothing here allocates.

use std::net::SocketAddr;

use crate::{Fabrics, Key, Mode, Origin, Role, Rule, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    pub fabrics: Fabrics,
    /// Speak to stock rsocket peers. Never set when the mode is off or RDMA is excluded.
    pub stock: bool,
    /// Dial over RDMA even an address that is neither on-link nor private.
    pub dial_public: bool,
    /// A rule chose the mode or the fabrics.
    pub by_rule: bool,
}

impl Settings {
    /// Each field comes from the first matching rule that sets it.
    pub fn policy(&self, role: Role, local: SocketAddr, peer: SocketAddr) -> Policy {
        let server_port = if role == Role::Server { local.port() } else { peer.port() };
        self.policy_of(
            self.own_rules().filter(|rule| {
                rule.covers_service(role, server_port) && rule.covers_peer(peer.ip())
            }),
        )
    }

    /// Whether a listener should also take stock rsocket clients. Rules may still exclude some
    /// peers, so ask [`Settings::policy`] about each one that arrives.
    pub fn stock_listener(&self, local: SocketAddr) -> bool {
        let rules = self.own_rules().filter(|rule| rule.covers_service(Role::Server, local.port()));
        let general = rules.clone().filter(|rule| rule.covers_every_peer());
        // A rule for one subnet can admit stock clients that the general rules would not.
        self.policy_of(general).stock
            || rules.clone().any(|chosen| {
                let applies =
                    |rule: &&Rule| rule.covers_every_peer() || std::ptr::eq(*rule, chosen);
                self.policy_of(rules.clone().filter(applies)).stock
            })
    }

    /// Whether any rule concerns this program. If none does, every connection has the same policy.
    pub fn has_rules(&self) -> bool {
        self.own_rules().next().is_some()
    }

    pub fn has_stock_rules(&self) -> bool {
        !self.is_off() && self.own_rules().any(|rule| rule.stock == Some(true))
    }

    pub fn may_require(&self) -> bool {
        self.possible_modes().any(|mode| mode == Mode::Require)
    }

    /// No connection can get a lane. `mode` alone does not tell: rules may turn chosen ones on.
    pub fn is_off(&self) -> bool {
        self.possible_modes().all(|mode| mode == Mode::Off)
    }

    fn policy_of<'a>(&self, rules: impl Iterator<Item = &'a Rule> + Clone) -> Policy {
        let outranking = |key| rules.clone().filter(move |rule| self.outranks(rule, key));
        let rule_mode = outranking(Key::Mode).find_map(|rule| rule.mode);
        let rule_fabrics = outranking(Key::Fabric).find_map(|rule| rule.fabrics);
        let mode = rule_mode.unwrap_or(self.mode);
        let fabrics = rule_fabrics.unwrap_or(self.fabrics);
        let stock = rules.clone().find_map(|rule| rule.stock) == Some(true);
        Policy {
            mode,
            fabrics,
            stock: stock && mode != Mode::Off && fabrics.rdma,
            dial_public: rules.clone().find_map(|rule| rule.dial_public) == Some(true),
            by_rule: rule_mode.is_some() || rule_fabrics.is_some(),
        }
    }

    fn possible_modes(&self) -> impl Iterator<Item = Mode> {
        let rules = self.own_rules().filter(|rule| self.outranks(rule, Key::Mode));
        rules.filter_map(|rule| rule.mode).chain([self.mode])
    }

    fn own_rules(&self) -> impl Iterator<Item = &Rule> + Clone {
        self.rules.iter().filter(|rule| rule.is_for_this_program())
    }

    /// A variable beats the file's rules, so that `RSRUST_MODE=off` is a reliable switch.
    fn outranks(&self, rule: &Rule, key: Key) -> bool {
        let from_environment = |origin: &Origin| matches!(origin, Origin::Variable(_));
        from_environment(&rule.origin) || !from_environment(self.origin(key))
    }
}
