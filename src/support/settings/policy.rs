//! What the settings and rules together say about one connection. Asking never allocates.

use std::net::SocketAddr;

use crate::index::Index;
use crate::{Fabrics, Key, Mode, Origin, Rails, Role, Rule, Settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    pub mode: Mode,
    pub fabrics: Fabrics,
    /// Speak to stock rsocket peers. Never set when the mode allows no lanes, or RDMA is excluded.
    pub stock: bool,
    /// Dial over RDMA even an address that is neither on-link nor private.
    pub dial_public: bool,
    pub tos: Option<u8>,
    pub rails: Rails,
    /// A rule chose the mode or the fabrics.
    pub by_rule: bool,
}

/// What the rules for this program amount to, worked out once.
#[derive(Clone, Debug, Default)]
pub(crate) struct OwnRules {
    index: Index,
    /// Each mode that some rule can give, once.
    modes: Vec<Mode>,
    allow_stock: bool,
}

/// For each field, the first rule that sets it: its position and its value.
#[derive(Clone, Copy, Default)]
struct Choice {
    mode: Option<(usize, Mode)>,
    fabrics: Option<(usize, Fabrics)>,
    stock: Option<(usize, bool)>,
    dial_public: Option<(usize, bool)>,
    tos: Option<(usize, Option<u8>)>,
    rails: Option<(usize, Rails)>,
}

impl Settings {
    /// Each field comes from the first matching rule that sets it.
    pub fn policy(&self, role: Role, local: SocketAddr, peer: SocketAddr) -> Policy {
        let server_port = if role == Role::Server { local.port() } else { peer.port() };
        let candidates = self.own_rules.index.candidates(peer.ip(), server_port);
        let matching = candidates.filter(|at| self.rules[*at].covers_service(role, server_port));
        self.policy_of(matching.fold(Choice::default(), |choice, at| self.consider(choice, at)))
    }

    /// Whether a listener should also take stock rsocket clients. Rules may still exclude some
    /// peers, so ask [`Settings::policy`] about each one that arrives.
    pub fn stock_listener(&self, local: SocketAddr) -> bool {
        let mut rules = self
            .positions()
            .filter(|at| self.rules[*at].covers_service(Role::Server, local.port()));
        let general = rules.clone().filter(|at| self.rules[*at].subnets.is_empty());
        let general = general.fold(Choice::default(), |choice, at| self.consider(choice, at));
        // A rule for one subnet can admit stock clients that the general rules would not.
        self.policy_of(general).stock
            || rules.any(|at| self.policy_of(self.consider(general, at)).stock)
    }

    /// Whether any rule concerns this program. If none does, every connection has the same policy.
    pub fn has_rules(&self) -> bool {
        !self.own_rules.index.is_empty()
    }

    pub fn has_stock_rules(&self) -> bool {
        self.own_rules.allow_stock && !self.is_off()
    }

    pub fn may_require(&self) -> bool {
        self.possible_modes().any(|mode| mode == Mode::Require)
    }

    /// No connection can get a lane. `mode` alone does not tell: rules may turn chosen ones on.
    pub fn is_off(&self) -> bool {
        self.possible_modes().all(|mode| mode == Mode::Off)
    }

    /// Call once the rules and the origins are final.
    pub(crate) fn index_rules(&mut self) {
        let mut own = OwnRules::default();
        for at in self.positions() {
            let rule = &self.rules[at];
            own.index.add(at, rule);
            own.allow_stock |= rule.stock == Some(true);
            let mode = rule.mode.filter(|_| self.outranks(rule, Key::Mode));
            own.modes.extend(mode.filter(|mode| !own.modes.contains(mode)));
        }
        self.own_rules = own;
    }

    fn consider(&self, choice: Choice, at: usize) -> Choice {
        fn first<T>(held: Option<(usize, T)>, at: usize, value: Option<T>) -> Option<(usize, T)> {
            held.into_iter().chain(value.map(|value| (at, value))).min_by_key(|(at, _)| *at)
        }
        let rule = &self.rules[at];
        let fabrics = rule.fabrics.filter(|_| self.outranks(rule, Key::Fabric));
        Choice {
            mode: first(choice.mode, at, rule.mode.filter(|_| self.outranks(rule, Key::Mode))),
            fabrics: first(choice.fabrics, at, fabrics),
            stock: first(choice.stock, at, rule.stock),
            dial_public: first(choice.dial_public, at, rule.dial_public),
            tos: first(choice.tos, at, rule.tos.filter(|_| self.outranks(rule, Key::Tos))),
            rails: first(choice.rails, at, rule.rails.filter(|_| self.outranks(rule, Key::Rails))),
        }
    }

    fn policy_of(&self, choice: Choice) -> Policy {
        let mode = choice.mode.map_or(self.mode, |(_, mode)| mode);
        let fabrics = choice.fabrics.map_or(self.fabrics, |(_, fabrics)| fabrics);
        Policy {
            mode,
            fabrics,
            stock: matches!(choice.stock, Some((_, true))) && mode.allows_lanes() && fabrics.rdma,
            dial_public: matches!(choice.dial_public, Some((_, true))),
            tos: choice.tos.map_or(self.tos, |(_, tos)| tos),
            rails: choice.rails.map_or(self.rails, |(_, rails)| rails),
            by_rule: choice.mode.is_some() || choice.fabrics.is_some(),
        }
    }

    fn possible_modes(&self) -> impl Iterator<Item = Mode> {
        self.own_rules.modes.iter().copied().chain([self.mode])
    }

    /// Those of this program's rules.
    fn positions(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.rules.len()).filter(|at| self.rules[*at].is_for_this_program())
    }

    /// A variable beats the file's rules, so that `RSRUST_MODE=off` is a reliable switch.
    fn outranks(&self, rule: &Rule, key: Key) -> bool {
        let from_environment = |origin: &Origin| matches!(origin, Origin::Variable(_));
        from_environment(&rule.origin) || !from_environment(self.origin(key))
    }
}
