//! Decides whether a child differs from the hook's answer. Where the merge cannot tell, the server is
//! asked with a dry run, and its reply is remembered.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::concurrently;
use super::memory::Match;
use super::observe::Observation;
use super::sync::SyncRun;
use crate::api::controller::Method;
use crate::api::ledger::CLAIM_LABEL;
use crate::cluster::{ApiError, Mode};
use crate::merge::managers::FIELD_MANAGER;
use crate::merge::{self, Merge, Path, last_applied, managers};
use crate::object::{Key, Object, fingerprint};
use crate::plan::children::Standing;
use crate::plan::claims::Claim;
use crate::plan::{Change, ChildKind, Desired, Outdated, Verdict, Warning, Write};

struct Pair<'a> {
    desired: &'a Desired,
    kind: &'a ChildKind,
    live: &'a Arc<Object>,
    last_match: Option<Match>,
}

impl SyncRun<'_> {
    pub async fn standings<'d>(
        &mut self,
        observation: &Observation,
        desired: impl Iterator<Item = &'d Desired>,
    ) -> Result<Vec<(&'d Desired, Standing)>> {
        let (mut standings, mut positions, mut pairs) = (Vec::new(), Vec::new(), Vec::new());
        for child in desired {
            let Some((kind, live)) = child.kind.zip(child.live_in(&observation.children)) else {
                standings.push((child, self.unobserved(observation, child)?));
                continue;
            };
            let kind = &self.family.policy.children[kind];
            let last_match = self.memory.last_match(live);
            if kind.method != Method::OnDelete && last_match.is_none_or(|it| it.answer != child.fingerprint()) {
                positions.push(standings.len());
                pairs.push(Pair { desired: child, kind, live, last_match });
            }
            standings.push((child, Standing::Observed(live.clone(), Verdict::Settled)));
        }
        let results = concurrently(pairs.iter().map(|pair| self.compare(pair)).collect()).await;
        let (mut matches, mut is_outdated) = (Vec::new(), false);
        for ((position, pair), result) in positions.into_iter().zip(&pairs).zip(results) {
            let (verdict, matched) = result.unwrap_or_else(|error| {
                is_outdated |= error.is::<Outdated>();
                (Verdict::Unknown(error), None)
            });
            matches.extend(matched);
            standings[position].1 = Standing::Observed(pair.live.clone(), self.spare_if_kept(pair, verdict));
        }
        self.memory.remember(matches);
        ensure!(!is_outdated, Outdated);
        Ok(standings)
    }

    /// A child that is kept stays as it is, as under OnDelete.
    fn spare_if_kept(&self, Pair { desired, live, .. }: &Pair, verdict: Verdict) -> Verdict {
        match verdict {
            Verdict::Differs(change) if change.recreates && (desired.is_kept || live.is_kept()) => {
                let paths = Path::summary(&change.paths);
                let message = format!(
                    "{desired} differs from the hook's answer ({paths}), and its deletion policy forbids recreating it"
                );
                self.writer.warnings.lock().push(Warning { reason: "NotRecreated", message });
                Verdict::Settled
            }
            other => other,
        }
    }

    fn unobserved(&self, observation: &Observation, child: &Desired) -> Result<Standing> {
        let Some(store) = child.kind.map(|kind| &self.controller.children[kind]) else { return Ok(Standing::Missing) };
        let Some(holder) = store.get(&child.key)? else { return Ok(Standing::Missing) };
        let claim = self.family.claim(&store.resource, &holder, observation.selector.as_ref());
        // It would be a child, so it came after the observation.
        let is_claimed = self.family.can_own(&child.key) && !matches!(claim, Claim::Ignore);
        let is_listed = child.is_managed && self.ledger.as_ref().is_some_and(|it| it.proves(&store.resource, &holder));
        ensure!(!is_claimed && !is_listed, Outdated);
        self.transcribe_context(&store.resource, [&holder]);
        Ok(Standing::Taken(holder))
    }

    async fn compare(&self, pair: &Pair<'_>) -> Result<(Verdict, Option<Match>)> {
        let sent = self.family.stamped(pair.desired)?;
        let clean_answer = Some(fingerprint(merge::clean(sent.clone())));
        let change = match &self.controller.settings.server_side {
            _ if pair.last_match.is_some_and(|last| last.clean_answer == clean_answer) => None,
            Some(manager) => self.change_by_apply(pair, manager).await?,
            None => self.change_by_merge(pair, sent).await?,
        };
        Ok(match change {
            Some(change) => (Verdict::Differs(change), None),
            None => (Verdict::Settled, Some(Match::new(pair.live, pair.desired.fingerprint(), clean_answer)?)),
        })
    }

    /// The child in the version that the hook used.
    async fn live_tree(&self, Pair { desired, kind, live, .. }: &Pair<'_>) -> Result<Value> {
        if desired.resource == kind.resource {
            return live.tree();
        }
        match self.controller.cluster.api.get(&desired.resource, &desired.key).await? {
            Some(converted) if converted.uid() == live.uid() && converted.version() == live.version() => {
                converted.tree()
            }
            _ => Err(self.writer.outdated(&desired.resource, &desired.key)),
        }
    }

    async fn change_by_merge(&self, pair: &Pair<'_>, sent: Value) -> Result<Option<Change>> {
        let Pair { desired: Desired { resource, key, .. }, kind, live, .. } = pair;
        let schema = self.controller.cluster.openapi.schema(resource).await?;
        let mut merge = Box::new(Merge::new(self.live_tree(pair).await?, sent, schema)?);
        let (is_changed, recreates) =
            (merge.desired_changed(), kind.recreates(last_applied::text(merge.live()).is_some()));
        let is_echo = is_changed && recreates && merge.is_echo() && !live.is_terminating();
        if is_echo {
            *merge = merge.keeping_last_applied();
        }
        let body = merge.result();
        let change = |paths, body, merge| Ok(Some(Change { paths, write: Write::Merged { body, merge }, recreates }));
        if is_changed && !is_echo {
            return change(merge::differences(merge.live(), &body), body, merge);
        }
        if body == *merge.live() || live.is_terminating() {
            return Ok(None);
        }
        match self.writer.update_merged(resource, key, &body, &merge, Mode::DryRun).await {
            Ok((reply, alternative)) => {
                let paths = merge::differences(merge.live(), &reply.tree()?);
                if paths.is_empty() || (recreates && !is_echo && self.is_as_created(pair, merge.live(), &paths).await?)
                {
                    return Ok(None);
                }
                if let Some(alternative) = alternative.as_ref().filter(|_| !recreates) {
                    self.writer.report_removals(resource, key, merge.live(), &body, alternative);
                }
                change(paths, alternative.unwrap_or(body), merge)
            }
            Err(error) if error.is_refusal() && is_echo => change(merge::differences(merge.live(), &body), body, merge),
            Err(error) if error.is_refusal() && recreates => Ok(None),
            Err(error) => Err(self.writer.failure(resource, key, error)),
        }
    }

    /// Whether admission put the live values at `paths`, so that a new child would get them again.
    async fn is_as_created(&self, pair: &Pair<'_>, live: &Value, paths: &[Path]) -> Result<bool> {
        Ok(match self.scratch_copy(pair.desired).await? {
            Some(fresh) => paths.iter().all(|path| path.get(&fresh) == path.get(live)),
            // Admission's changes count as the creator's.
            None => paths.iter().all(|path| managers::of(live, path).into_iter().eq([FIELD_MANAGER])),
        })
    }

    /// The child as the server would create it under another name, unless it refuses that.
    async fn scratch_copy(&self, desired: &Desired) -> Result<Option<Value>> {
        let (api, server_side) = (&self.controller.cluster.api, &self.controller.settings.server_side);
        let stem: String = desired.key.name().chars().take(40).collect();
        let name = format!("{}-{:08x}", stem.trim_end_matches(['.', '-']), fastrand::u32(..));
        let key = Key::new(desired.key.namespace(), &name);
        let mut body = self.family.body(desired, server_side.is_some())?;
        body["metadata"]["name"] = name.into();
        let reply = match server_side {
            Some(manager) => api.apply(&desired.resource, &key, &body, manager, Mode::DryRun).await,
            None => api.create(&desired.resource, key.namespace(), &body, Mode::DryRun).await,
        };
        if reply.as_ref().is_err_and(ApiError::is_refusal) { Ok(None) } else { reply?.tree().map(Some) }
    }

    async fn change_by_apply(&self, pair: &Pair<'_>, manager: &str) -> Result<Option<Change>> {
        let Pair { desired: Desired { resource, key, .. }, kind, .. } = pair;
        let live = self.live_tree(pair).await?;
        let has_record = last_applied::text(&live).is_some();
        let recreates = kind.recreates(has_record || managers::applied_by(&live, manager).is_some());
        let mut body = self.family.body(pair.desired, true)?;
        // With this, an apply neither creates the child nor touches a successor.
        body["metadata"]["uid"] = pair.live.uid().into();
        pair.live.label(CLAIM_LABEL).inspect(|claim| body["metadata"]["labels"][CLAIM_LABEL] = (*claim).into());
        let owns_the_same =
            |other: &Value| managers::applied_by(other, manager) == managers::applied_by(&live, manager);
        let paths = match self.controller.cluster.api.apply(resource, key, &body, manager, Mode::DryRun).await {
            Ok(reply) => {
                let reply = reply.tree()?;
                let paths = merge::differences(&live, &reply);
                if paths.is_empty() && (recreates || (!has_record && owns_the_same(&reply))) {
                    return Ok(None);
                }
                paths
            }
            Err(error) if error.code == 422 && recreates => Path::unmet(&body, &live),
            Err(error) => return Err(self.writer.failure(resource, key, error)),
        };
        if recreates
            && let Some(fresh) = self.scratch_copy(pair.desired).await?
            && owns_the_same(&fresh)
            && paths.iter().all(|path| path.get(&fresh) == path.get(&live))
        {
            return Ok(None);
        }
        Ok(Some(Change { paths, write: Write::Applied { body, has_record }, recreates }))
    }
}
