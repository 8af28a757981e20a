//! Seeded fleets, searched by the real code. `--nocapture` shows the figures.

use super::*;
use crate::analysis::speed::{Question, Threshold};
use crate::testing::random::Random;

fn setup(units: usize) -> Setup {
    Setup {
        units,
        has_groups: true,
        all_pairs: false,
        repeat: 1,
        has_good: false,
    }
}

fn all_pairs(units: usize) -> Setup {
    Setup {
        all_pairs: true,
        ..setup(units)
    }
}

fn with_good_image(units: usize) -> Setup {
    Setup {
        has_good: true,
        ..setup(units)
    }
}

/// `run` gives a group's speed, or `None` for a failure. Returns the findings and the number of rounds.
fn search(setup: Setup, mut run: impl FnMut(Software, &Group) -> Option<f64>) -> (Findings, usize) {
    let mut trials = Vec::new();
    for round in 0..1000 {
        let (software, groups) = match next(setup, &trials) {
            NextRound::Done(findings) => return (findings, round),
            NextRound::Round(software, groups) => (software, groups),
        };
        assert!(
            !groups.is_empty() && groups.iter().flatten().all_unique(),
            "{groups:?}"
        );
        for group in groups {
            let speed = run(software, &group);
            let speeds = speed
                .map(|speed| ("speed".to_owned(), speed.ln()))
                .into_iter()
                .collect();
            trials.push(Trial {
                round,
                software,
                group,
                has_failed: speed.is_none(),
                is_under_floor: false,
                speeds,
                threshold: Threshold::new(None, Question::Fleet),
            });
        }
    }
    panic!("it does not end");
}

/// Up to four hosts are 10% slow. The noise is 1%, and 3% of runs stall.
struct Fleet {
    slow: BTreeSet<Unit>,
    /// A slow adapter does not show while its host runs alone.
    shows_alone: bool,
    random: Random,
}

impl Fleet {
    fn new(hosts: usize, seed: usize, shows_alone: bool) -> Self {
        let mut random = Random(seed as u64);
        let mut slow = BTreeSet::new();
        while slow.len() < seed % 5 {
            slow.insert((random.uniform() * hosts as f64) as usize);
        }
        Self {
            slow,
            shows_alone,
            random,
        }
    }

    fn run(&mut self, group: &[Unit]) -> f64 {
        let is_slow = group.iter().any(|host| self.slow.contains(host))
            && (self.shows_alone || group.len() > 1);
        self.random.disturbance(0.01, 0.03) * if is_slow { 0.9 } else { 1.0 }
    }
}

/// The percentage of fleets in which `find` names exactly the slow hosts, and its rounds on average.
fn measure(
    what: &str,
    hosts: usize,
    fleets: usize,
    shows_alone: bool,
    find: impl Fn(&mut Fleet) -> (Option<BTreeSet<Unit>>, usize),
) -> (f64, f64) {
    let mut right = 0;
    let mut rounds = 0;
    for seed in 0..fleets {
        let mut fleet = Fleet::new(hosts, seed, shows_alone);
        let (named, taken) = find(&mut fleet);
        right += usize::from(named == Some(fleet.slow));
        rounds += taken;
    }
    let figures = (
        100.0 * right as f64 / fleets as f64,
        rounds as f64 / fleets as f64,
    );
    println!(
        "{what}, {fleets} fleets of {hosts}: right in {}%, in {} rounds",
        figures.0, figures.1
    );
    figures
}

fn by_search(setup: Setup) -> impl Fn(&mut Fleet) -> (Option<BTreeSet<Unit>>, usize) {
    move |fleet| {
        let (found, rounds) = search(setup, |_, group| Some(fleet.run(group)));
        (
            (found.mystery.is_none() && found.bad_links.is_empty()).then_some(found.bad_units),
            rounds,
        )
    }
}

#[test]
fn slow_adapters_among_64_hosts_are_named_in_six_rounds() {
    let (right, rounds) = measure(
        "slow only with others",
        64,
        1000,
        false,
        by_search(setup(64)),
    );
    assert!(right >= 99.0 && rounds <= 6.0);
}

#[test]
fn slow_hosts_among_64_are_named_in_five_rounds() {
    let (right, rounds) = measure("slow alone too", 64, 1000, true, by_search(setup(64)));
    assert!(right >= 99.0 && rounds <= 5.0);
}

#[test]
fn halving_is_wrong_more_often() {
    // Halving is told the healthy speed, and splits each group that is 5% under it.
    let halving = |fleet: &mut Fleet| {
        let mut groups = vec![(0..64).collect_vec()];
        let mut named = BTreeSet::new();
        let mut rounds = 0;
        while !groups.is_empty() {
            rounds += 1;
            groups.retain(|group| fleet.run(group) < 0.95);
            named.extend(groups.extract_if(.., |group| group.len() == 1).flatten());
            groups = groups
                .iter()
                .flat_map(|group| group.chunks(group.len() / 2).map(Vec::from))
                .collect();
        }
        (Some(named), rounds)
    };
    assert!(measure("halving", 64, 1000, true, halving).0 < 95.0);
}

#[test]
fn all_pairs_and_a_large_fleet_come_to_the_same() {
    let (right, _) = measure("all pairs", 64, 5, false, by_search(all_pairs(64)));
    assert_eq!(right, 100.0);
    let large = by_search(setup(1024));
    let (right, _) = measure("slow only with others", 1024, 10, false, large);
    assert_eq!(right, 100.0);
}

#[test]
fn a_dead_host_and_a_cut_link_are_named_in_any_fleet() {
    for units in [3, 4, 6, 7, 16, 33] {
        for bad in 0..units - 1 {
            let (found, _) = search(setup(units), |_, group| {
                (!group.contains(&bad)).then_some(1.0)
            });
            assert_eq!(
                (found.bad_units, found.mystery),
                ([bad].into(), None),
                "{units}"
            );
            let link = vec![bad, units - 1];
            let (found, _) = search(setup(units), |_, group| {
                (!link.iter().all(|end| group.contains(end))).then_some(1.0)
            });
            assert_eq!(
                (found.bad_units.len(), found.bad_links, found.mystery),
                (0, [link].into(), None),
                "{units}"
            );
        }
    }
}

#[test]
fn a_slow_link_takes_all_pairs() {
    let (found, _) = search(all_pairs(6), |_, group| {
        Some(if *group == [1, 4] { 0.5 } else { 1.0 })
    });
    assert_eq!(
        (found.bad_units.len(), found.bad_links),
        (0, [vec![1, 4]].into())
    );
}

#[test]
fn a_fault_that_comes_and_goes_is_pinned_on_its_host_alone() {
    let outcomes = (0..200).map(|seed| {
        let mut random = Random(seed);
        let (found, _) = search(setup(8), |_, group| {
            (!group.contains(&3) || random.uniform() < 0.5).then_some(1.0)
        });
        (
            found.bad_units.into_iter().collect_vec(),
            found.bad_links.len(),
        )
    });
    let counts = outcomes.counts();
    println!("a host that fails half of its runs: {counts:?}");
    assert!(
        counts[&(vec![3], 0)] >= 180
            && counts
                .keys()
                .all(|(units, _)| units.iter().all(|unit| *unit == 3))
    );
}

#[test]
fn noise_and_failures_everywhere_blame_nobody() {
    type Run = fn(&mut Random) -> Option<f64>;
    let troubles: [(&str, Run); 3] = [
        ("50% noise", |random| Some(random.disturbance(0.5, 0.0))),
        ("30% stalls", |random| Some(random.disturbance(0.01, 0.3))),
        ("30% failures", |random| {
            (random.uniform() < 0.7).then_some(1.0)
        }),
    ];
    for (trouble, run) in troubles {
        let mut blamed = 0;
        for (seed, units) in (0..200).cartesian_product([4, 6, 12]) {
            let mut random = Random(seed);
            let (found, _) = search(setup(units), |_, _| run(&mut random));
            blamed += usize::from(!found.bad_units.is_empty() || !found.bad_links.is_empty());
        }
        println!("healthy fleets with {trouble}: {blamed} of 600 have a blame");
        assert!(blamed <= 12);
    }
    let mut random = Random(1);
    let (noisy, _) = search(setup(8), |_, _| Some(random.disturbance(0.5, 0.0)));
    assert_eq!(noisy.mystery, Some(Mystery::TooNoisy));
    let (failing, _) = search(setup(8), |_, _| None);
    assert_eq!(failing.mystery, Some(Mystery::FailsAnywhere(1.0)));
    for units in 0..3 {
        let (few, _) = search(setup(units), |_, group| Some(1.0 + group[0] as f64));
        assert_eq!(few.mystery, Some(Mystery::TooFewUnits));
    }
}

#[test]
fn a_failure_of_large_groups_is_shrunk() {
    let (found, _) = search(setup(32), |_, group| (group.len() < 5).then_some(1.0));
    assert!(matches!(found.mystery, Some(Mystery::FailsTogether(group)) if group.len() == 5));
}

#[test]
fn a_good_image_tells_software_from_hardware() {
    let crossed = |run: fn(bool, &Group) -> Option<f64>| {
        let (found, _) = search(with_good_image(6), |software, group| {
            run(software == Software::Good, group)
        });
        (found.good_image, found.bad_units.into_iter().collect_vec())
    };
    let half_as_fast = |size| {
        Some(GoodImage::IsFaster {
            size,
            measure: "speed".into(),
            share: 0.5,
        })
    };
    assert_eq!(crossed(|_, _| Some(1.0)), (None, vec![]));
    assert_eq!(
        crossed(|is_good, _| Some(if is_good { 1.0 } else { 0.5 })),
        (half_as_fast(2), vec![])
    );
    assert_eq!(
        crossed(|is_good, group| Some(if is_good || group.len() < 3 { 1.0 } else { 0.5 })),
        (half_as_fast(6), vec![])
    );
    assert_eq!(
        crossed(|is_good, group| (is_good || group.len() > 1).then_some(1.0)),
        (Some(GoodImage::WorksAlone), vec![])
    );
    assert_eq!(
        crossed(|_, group| (group.len() > 1).then_some(1.0)),
        (None, vec![])
    );
    assert_eq!(
        crossed(|is_good, _| is_good.then_some(1.0)),
        (Some(GoodImage::Works), vec![])
    );
    assert_eq!(
        crossed(|is_good, group| (is_good || group.len() < 4).then_some(1.0)),
        (Some(GoodImage::Works), vec![])
    );
    assert_eq!(
        crossed(|_, group| (group.len() < 4).then_some(1.0)),
        (Some(GoodImage::SuffersToo), vec![])
    );
    assert_eq!(
        crossed(|_, group| (!group.contains(&2)).then_some(1.0)),
        (None, vec![2])
    );
    assert_eq!(
        crossed(|is_good, group| (is_good || !group.contains(&2)).then_some(1.0)),
        (Some(GoodImage::WorksOn([2].into())), vec![])
    );
    assert_eq!(crossed(|_, _| None), (None, vec![]));
}

#[test]
fn two_images_of_one_speed_are_seldom_told_apart() {
    let is_blamed = |seed: &u64| {
        let mut random = Random(*seed);
        let run = |_, _: &Group| Some(random.disturbance(0.02, 0.03));
        search(with_good_image(8), run).0.good_image.is_some()
    };
    let blamed = (0..500).filter(is_blamed).count();
    println!("equal images with 2% noise: {blamed} of 500 are called software");
    assert!(blamed <= 5);
}

#[test]
fn a_minority_that_is_bad_is_named_and_a_majority_is_never_healthy() {
    type Trouble = fn(&Group) -> Option<f64>;
    let troubles: [Trouble; 4] = [
        |_| Some(0.5),
        |group| Some(if group.len() == 1 { 0.5 } else { 1.0 }),
        |group| (group.len() > 1).then_some(1.0),
        |_| None,
    ];
    for (kind, trouble) in troubles.into_iter().enumerate() {
        for (units, has_groups) in [3, 4, 5, 8, 20]
            .into_iter()
            .cartesian_product([true, false])
        {
            for bad in 1..units {
                let setup = Setup {
                    has_groups,
                    ..setup(units)
                };
                let (found, _) = search(setup, |_, group| {
                    if group[0] < bad {
                        trouble(group)
                    } else {
                        Some(1.0)
                    }
                });
                let expected = if 2 * bad <= units {
                    (0..bad).collect()
                } else {
                    BTreeSet::new()
                };
                assert_eq!(
                    (found.mystery.is_some(), found.bad_units),
                    (expected.is_empty(), expected),
                    "trouble {kind} on {bad} of {units}, groups {has_groups}: {:?}",
                    found.mystery
                );
            }
        }
    }
}

#[test]
fn two_slow_adapters_of_five_leave_no_doubt() {
    let (found, _) = search(setup(5), |_, group| {
        Some(if group.len() > 1 && group[0] < 2 {
            0.5
        } else {
            1.0
        })
    });
    assert_eq!((found.bad_units, found.mystery), ([0, 1].into(), None));
}
