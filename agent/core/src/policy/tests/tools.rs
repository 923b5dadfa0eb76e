//! The tier of a tool's command, by the effect that it declares.

use super::{Site, lineage};

const READS: &str =
    "git status; git log --grep push; git stash push; git commit -m push; git fetch; git clone x; git pull
    git fetch > ssh git@forge.example git-upload-pack; ssh -V
    gh; gh --version; gh pr list; gh pr view 1; gh pr diff; gh -R a/b issue list; gh pr checks; gh api repos/a/b
    gh auth status; gh pr create --help; gh run view 1 --log; gh search issues delete; gh api -X GET search/issues
    npm install; npm ci; npm test; npm run publish; npm view x; npm pack; npm publish --dry-run; npm owner ls x
    cargo build; cargo test publish; cargo package; cargo publish --dry-run; cargo owner --list
    docker ps; docker images; docker logs x; docker compose ps; docker image ls; docker --version; docker inspect x
    kubectl get pods; kubectl -n prod describe pod x; kubectl logs x; kubectl config view; kubectl rollout status x
    kubectl auth can-i delete pods; kubectl diff -f x
    terraform plan; terraform validate; terraform init; terraform fmt; terraform show; terraform state list
    aws s3 ls; aws ec2 describe-instances; aws --region x sts get-caller-identity; aws --version";

const REVERSIBLE: &str = "gh issue edit 1 --add-label bug; gh pr create --draft; gh issue close 1; gh label create x
    gh release create v1 --draft; gh pr ready; gh some-extension
    npm deprecate x why; npm dist-tag add x@1 next; cargo yank x@1
    docker run x; docker build .; docker compose up; docker stop x
    kubectl label pod x a=b; kubectl scale deploy x --replicas 2; kubectl rollout restart x
    terraform taint x; terraform import a b; terraform state mv a b
    aws ec2 create-tags --resources x; aws ec2 stop-instances; aws lambda tag-resource";

const FINAL: &str =
    "git push; git -C dir push --force; git send-email x; git lfs push origin; make > sh -c x > git push
    ssh host; scp a host:b; sendmail a@b.example; mail -s hi a@b.example; msmtp a@b.example; mutt a@b.example
    gh pr create; gh pr merge 1; gh issue comment 1; gh repo delete x; gh release create v1; gh secret set A
    gh api -X GET -XDELETE x
    gh api -X DELETE repos/a/b; gh api repos/a/b/issues -f title=x; gh workflow run x; gh repo edit --visibility public
    npm publish; npm pub; npm --registry x publish; npm publish --dry-run=false; npm unpublish x; npm owner add a b
    pnpm publish; yarn npm publish; cargo publish; cargo +nightly publish; cargo owner --add x; twine upload x
    node /usr/lib/node_modules/npm/bin/npm-cli.js publish; python3 -m twine upload x; uv publish; gem push x; mvn deploy
    docker push x; docker rm x; docker system prune; docker volume rm x; docker compose down -v; docker build --push .
    kubectl delete pod x; kubectl -n get delete pod x; kubectl apply -f x; kubectl exec x -- sh; kubectl drain x
    terraform apply; terraform -chdir=x destroy; terraform state rm x
    aws s3 rm s3://x; aws ses send-email; aws ec2 terminate-instances; aws ec2 run-instances; aws sns publish";

#[test]
fn what_reads_is_allowed_what_can_be_taken_back_is_judged_and_the_rest_asks() {
    let site = Site::new();
    let policy = site.load();
    let watched = policy.watch().exec;
    let mut table = String::new();
    for (tier, commands) in [("allow", READS), ("judge", REVERSIBLE), ("ask", FINAL)] {
        for command in commands.split([';', '\n']).map(str::trim) {
            table += &format!("{tier} exec /usr/bin/tool by {command}\n");
            let is_reported = watched.matches(&lineage(command).actor().unwrap().names[0]);
            assert!(tier == "allow" || is_reported, "no gate would report `{command}`");
        }
    }
    site.check(&policy, &table);
}
