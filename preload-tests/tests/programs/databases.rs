//! Redis and PostgreSQL.

use preload_tests::{KIB, Site, on_both_fabrics};

use crate::{LANE_SHARE, PAYLOAD, number_after, serve};

const VALUE: u64 = 32 * KIB;

fn redis_with_a_replica_and_a_save(site: &Site) {
    const WRITES: u64 = PAYLOAD / VALUE / 2;
    const REDIS: &str = "redis-server --save '' --protected-mode no --enable-debug-command yes --repl-diskless-sync-delay 0";
    let (address, port, replica_port) = (&site.a.address, site.free_port(), site.free_port());
    let mut primary = serve(site, port, format!("{REDIS} --bind {address} --port {port}"));
    let replica =
        format!("{REDIS} --bind 127.0.0.1 --port {replica_port} --replicaof {address} {port}");
    let mut replica = site.b.sh(replica).preload().start();
    replica.wait_for_output("Finished with success");
    // Until it has reaped the child that sent the copy, Redis refuses another save.
    primary.wait_for_output("RDB transfer terminated with success");

    let meter = site.meter();
    let cli = format!("redis-cli -h {address} -p {port}");
    let load = format!(
        "redis-benchmark -h {address} -p {port} -t lpush -d {VALUE} -n {WRITES} -c 2 -q &
        until (($({cli} dbsize))); do :; done
        {cli} bgsave
        wait $!"
    );
    assert!(site.b.sh(load).preload().succeed().contains("Background saving started"));
    let replica_cli = format!("redis-cli -p {replica_port}");
    site.b.wait_until(&format!("(($({replica_cli} llen mylist) >= {WRITES}))"));
    // Each value went to the primary, and from there to the replica.
    meter.assert_lane_share(2 * WRITES * VALUE, LANE_SHARE);

    site.b.wait_until(&format!("[[ $({cli} info persistence) == *rdb_bgsave_in_progress:0* ]]"));
    let state = site.b.sh(format!("{cli} info persistence stats")).succeed();
    assert!(state.contains("rdb_last_bgsave_status:ok"), "{state}");
    assert_eq!(number_after(&state, "sync_full"), 1, "the replica's link broke");
    assert_eq!(number_after(&state, "sync_partial_ok"), 0, "the replica's link broke");
    site.b.wait_until(&format!("[[ $({cli} debug digest) == $({replica_cli} debug digest) ]]"));
}

fn postgresql_under_pgbench(site: &Site) {
    const TRANSACTIONS: u64 = PAYLOAD / VALUE;
    const FIND_PROGRAMS: &str = "PATH=$(printf %s: /usr/lib/postgresql/*/bin)$PATH";
    let (address, port) = (&site.a.address, site.free_port());
    let create = format!(
        "{FIND_PROGRAMS}; initdb --no-sync --no-locale -A trust -U postgres data
        echo host all all samenet trust >>data/pg_hba.conf"
    );
    site.a.sh(create).unprivileged().succeed();
    let start = format!("{FIND_PROGRAMS}; postgres -D data -F -k '' -h {address} -p {port}");
    let mut server = site.a.sh(start).unprivileged().preload().start();
    server.wait_for_output("ready to accept connections");

    let target = format!("postgres://postgres@{address}:{port}/postgres");
    let query =
        |sql| site.b.sh(format!("{FIND_PROGRAMS}; psql -Atc '{sql}' {target}")).preload().succeed();
    query("create table visits (client int)");
    let transaction =
        format!("insert into visits values (:client_id) returning repeat('x', {VALUE});");
    site.b.write_file("transaction.sql", &transaction);
    let meter = site.meter();
    let pgbench = format!("pgbench -n -c 2 -t {} -f transaction.sql {target}", TRANSACTIONS / 2);
    site.b.sh(format!("{FIND_PROGRAMS}; {pgbench}")).preload().succeed();
    meter.assert_lane_share(PAYLOAD, LANE_SHARE);
    assert_eq!(query("select count(*) from visits").trim(), TRANSACTIONS.to_string());
    server.stop();
}

on_both_fabrics!(
    redis_with_a_replica_and_a_save,
    #[ignore = "slow in the lab"]
    postgresql_under_pgbench,
);
