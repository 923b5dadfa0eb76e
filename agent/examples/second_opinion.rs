use anyhow::Result;
use syshold::{
    action::{Action, Tier},
    person::{Answer, control},
    policy::Policy,
    state::Dirs,
    {audit, text::Escaped},
};

fn main() -> Result<()> {
    let dirs = Dirs::from_env()?;
    for hold in control::survey(&dirs)?.sandboxes.into_iter().flat_map(|sandbox| sandbox.holds) {
        let workspace = audit::start(&dirs, &hold.sandbox).unwrap_or_default().workspace;
        let strict = Policy::load_alone("read-only".as_ref(), &dirs, &workspace)?;
        let ruling =
            strict.decide(&Action { kind: hold.action, target: hold.target, facts: hold.facts }, &hold.lineage);
        if ruling.tier == Tier::Deny {
            println!("denying {} in {}", hold.id, Escaped::new(&workspace));
            control::answer(&dirs, hold.id, Answer::Deny { message: Some(ruling.reason) })?;
        }
    }
    Ok(())
}
