// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Two racks with one link between them, and TCP as Linux has it on fast NICs.
#pragma once

#include <ns3/core-module.h>
#include <ns3/internet-module.h>
#include <ns3/point-to-point-module.h>
#include <ns3/traffic-control-module.h>

struct Fabric {
	static constexpr unsigned MTU = 9000, MSS = MTU - 40, SOCKET_BUFFER = 4 << 20;

	unsigned size;
	uint64_t rate; // of every link, in bytes a second
	unsigned buffer, marking; // bytes in a switch's queue: the most, and from which ECN marks
	ns3::NodeContainer hosts;
	std::vector<ns3::Ipv4Address> addresses;

	static void SetUpTcp(bool is_dctcp, bool has_ecn)
	{
		using namespace ns3;
		auto set = [](std::string name, auto value) {
			Config::SetDefault("ns3::Tcp" + name,
					   StringValue((std::ostringstream() << value).str()));
		};

		set("L4Protocol::SocketType", is_dctcp ? "ns3::TcpDctcp" : "ns3::TcpCubic");
		set("SocketBase::UseEcn", has_ecn ? "On" : "Off");
		set("Socket::SegmentSize", MSS);
		set("Socket::SndBufSize", SOCKET_BUFFER);
		set("Socket::RcvBufSize", SOCKET_BUFFER);
		set("SocketBase::Timestamp", "false"); // ns-3's count milliseconds
		// As a NIC that merges packets and moderates its interrupts.
		set("Socket::DelAckCount", 4);
		set("Socket::DelAckTimeout", "5us");
		// In place of Linux's tail loss probe, which ns-3 lacks.
		set("SocketBase::MinRto", "1ms");
		set("SocketBase::ClockGranularity", "1us");
	}

	void Build()
	{
		using namespace ns3;
		NodeContainer racks(2);
		TrafficControlHelper at_host, at_switch;
		TimeValue marked(DataRate(8 * rate).CalculateBytesTxTime(marking)),
			never(Seconds(9));
		PointToPointHelper cable;
		Ipv4AddressHelper subnets("10.0.0.0", "255.255.255.0");
		auto join = [&](Ptr<Node> node, Ptr<Node> rack, bool is_host) {
			cable.SetChannelAttribute("Delay",
						  TimeValue(MicroSeconds(is_host ? 4 : 2)));
			NetDeviceContainer ends = cable.Install(node, rack);

			(is_host ? at_host : at_switch).Install(ends.Get(0));
			at_switch.Install(ends.Get(1));
			subnets.NewNetwork();
			return subnets.Assign(ends).GetAddress(0);
		};

		hosts.Create(size);
		InternetStackHelper().Install(NodeContainer(hosts, racks));
		// A host's queue drops nothing, and lets ACKs pass. A switch's is one FIFO.
		at_host.SetRootQueueDisc("ns3::FqCoDelQueueDisc", "Target", StringValue("9s"),
					 "CeThreshold", marked);
		at_switch.SetRootQueueDisc("ns3::CoDelQueueDisc", "Target", never, "UseEcn",
					   BooleanValue(true), "CeThreshold", marked, "MaxSize",
					   QueueSizeValue(QueueSize(BYTES, buffer)));
		cable.SetDeviceAttribute("DataRate", DataRateValue(8 * rate));
		cable.SetDeviceAttribute("Mtu", UintegerValue(MTU));
		cable.SetQueue("ns3::DropTailQueue", "MaxSize", StringValue("2p"));
		for (unsigned i = 0; i < size; i++)
			addresses.push_back(join(hosts.Get(i), racks.Get(2 * i / size), true));
		join(racks.Get(0), racks.Get(1), false);
		Ipv4GlobalRoutingHelper::PopulateRoutingTables();
	}
};
