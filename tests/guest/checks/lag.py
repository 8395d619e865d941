"""A bond over both ports of card 0 is one RoCE device, whose traffic survives a pulled cable."""

from bond import BOND, PEER, FailoverTest, devices, make_bond
from support import driver_complaints, rping, run, wait_for


class Lag(FailoverTest):
    def check(self, mode):
        self.addCleanup(self.unbond)
        make_bond(mode)
        self.assertEqual(devices(), {BOND.device, "mlx5_2", "mlx5_3"})
        run(f"ip address add {BOND.address}/24 dev bond0")
        BOND.gid_index()
        rping(PEER, BOND)
        self.survive_either_cable(BOND)

    def unbond(self):
        run("ip link delete bond0")
        wait_for(lambda: devices() == {f"mlx5_{n}" for n in range(4)}, "the ports' own devices")
        self.assertEqual(driver_complaints(), [])

    def test_active_backup(self):
        self.check("active-backup")

    def test_balance_xor(self):
        self.check("balance-xor")
