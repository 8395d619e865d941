/* count_flow DEVICE ETHERTYPE: steers that EtherType to a raw packet QP with 256-byte buffers,
 * waits for a line of input, and prints the flow's counters and the lengths received. */

#include <arpa/inet.h>
#include <assert.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BUFFERS = 4, BUFFER_SIZE = 256 };

static char buffers[BUFFERS][BUFFER_SIZE];

static struct ibv_qp *receiving_qp(struct ibv_context *context, struct ibv_cq *cq)
{
	struct ibv_pd *pd = ibv_alloc_pd(context);
	struct ibv_mr *mr = ibv_reg_mr(pd, buffers, sizeof(buffers), IBV_ACCESS_LOCAL_WRITE);
	struct ibv_qp_init_attr init = {
		.qp_type = IBV_QPT_RAW_PACKET,
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_recv_wr = BUFFERS, .max_recv_sge = 1 },
	};
	struct ibv_qp *qp = ibv_create_qp(pd, &init);
	struct ibv_qp_attr attr = { .qp_state = IBV_QPS_INIT, .port_num = 1 };

	assert(mr && qp && !ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PORT));
	attr.qp_state = IBV_QPS_RTR;
	assert(!ibv_modify_qp(qp, &attr, IBV_QP_STATE));
	for (int i = 0; i < BUFFERS; i++) {
		struct ibv_sge sge = { (uintptr_t)buffers[i], BUFFER_SIZE, mr->lkey };
		struct ibv_recv_wr wr = { .sg_list = &sge, .num_sge = 1 }, *bad;

		assert(!ibv_post_recv(qp, &wr, &bad));
	}
	return qp;
}

static struct ibv_counters *count_ethertype(struct ibv_qp *qp, uint16_t ethertype)
{
	struct ibv_counters_init_attr init = { 0 };
	struct ibv_counters *counters = ibv_create_counters(qp->context, &init);
	struct ibv_counter_attach_attr packets = { IBV_COUNTER_PACKETS, 0 };
	struct ibv_counter_attach_attr bytes = { IBV_COUNTER_BYTES, 1 };
	/* Each specification follows the last with no padding. */
#pragma pack(push, 1)
	struct {
		struct ibv_flow_attr attr;
		struct ibv_flow_spec_eth eth;
		struct ibv_flow_spec_counter_action count;
	} flow = {
		.attr = { .size = sizeof(flow), .num_of_specs = 2, .port = 1 },
		.eth = { .type = IBV_FLOW_SPEC_ETH, .size = sizeof(flow.eth) },
		.count = { IBV_FLOW_SPEC_ACTION_COUNT, sizeof(flow.count), counters },
	};
#pragma pack(pop)

	flow.eth.val.ether_type = htons(ethertype);
	flow.eth.mask.ether_type = 0xffff;
	assert(counters && !ibv_attach_counters_point_flow(counters, &packets, NULL));
	assert(!ibv_attach_counters_point_flow(counters, &bytes, NULL));
	assert(ibv_create_flow(qp, &flow.attr));
	return counters;
}

int main(int argc, char **argv)
{
	struct ibv_device **device = ibv_get_device_list(NULL);
	struct ibv_counters *counters;
	struct ibv_context *context;
	uint64_t values[2];
	struct ibv_cq *cq;
	struct ibv_wc wc;

	assert(argc == 3 && device);
	while (*device && strcmp(ibv_get_device_name(*device), argv[1]))
		device++;
	assert(*device && (context = ibv_open_device(*device)));
	assert((cq = ibv_create_cq(context, BUFFERS, NULL, NULL, 0)));
	counters = count_ethertype(receiving_qp(context, cq), atoi(argv[2]));
	puts("ready");
	fflush(stdout);
	getchar();

	assert(!ibv_read_counters(counters, values, 2, 0));
	printf("%lu packets, %lu bytes; received", values[0], values[1]);
	while (ibv_poll_cq(cq, 1, &wc) == 1 && wc.status == IBV_WC_SUCCESS)
		printf(" %u", wc.byte_len);
	puts("");
	return 0;
}
