/* What is known of three providers from their source and manuals. ROW picks one. */
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <stdbool.h>

struct row {
    const char *name, *card;
    uint32_t address_format;
    uint64_t modes;            /* that it demands */
    int registration;          /* likewise */
    int welcome_registration;  /* that it takes up if they are offered */
    size_t key_size;           /* of a key that the program chooses */
    int endpoints;             /* on a card */
    int tag_bits;
    const char *job_variable;  /* peers hear each other only if they agree on it */
    size_t context_in_buffer;  /* lies before each message in a multi-receive buffer */
    bool minimum_only_after_enable;
    bool has_descriptor;       /* but no signal */
    bool needs_cache;
    bool vector_serves_once;
    bool fresh_addresses;      /* no endpoint has that of an earlier one */
    bool has_direct_fabric;    /* offered first, with neither tags nor multi-receive */
    bool takes_prefix;         /* and then gives up multi-receive */
};

static const struct row opx = {
    "opx", "hfi1_0", FI_ADDR_OPX,
    .modes = FI_CONTEXT2,
    .key_size = 8,
    .endpoints = 160,
    .tag_bits = 64,
    .job_variable = "FI_OPX_UUID",
    .context_in_buffer = 192,
    .minimum_only_after_enable = true,
};

static const struct row cxi = {
    "cxi", "cxi0", FI_ADDR_CXI,
    .registration = FI_MR_ENDPOINT | FI_MR_ALLOCATED,
    .welcome_registration = FI_MR_PROV_KEY,
    .key_size = 4,
    .endpoints = 511,
    .tag_bits = 48,
    .job_variable = "SLINGSHOT_VNIS",
    .has_descriptor = true,
    .needs_cache = true,
};

static const struct row efa = {
    "efa", "rdmap0s31-rdm", FI_ADDR_EFA,
    .registration = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    .welcome_registration = FI_MR_LOCAL,
    .key_size = 4,
    .endpoints = 256,
    .tag_bits = 64,
    .vector_serves_once = true,
    .fresh_addresses = true,
    .has_direct_fabric = true,
    .takes_prefix = true,
};
