fn main() {
    println!("cargo:rerun-if-changed=../../kernel/ccp");
    println!("cargo:rerun-if-changed=../../kernel/user");
    cc::Build::new()
        .files(["../../kernel/ccp/messages.c", "../../kernel/user/flow.c"])
        .flag("-Wno-unused-parameter")
        .compile("ccp_user");
}
