// SPDX-License-Identifier: MIT OR GPL-2.0-only
/*
 * Plays jobs in ns-3. benchmarks/packets.py writes its input, a line for each of these:
 *
 *	fabric HOSTS RATE BUFFER MARKING
 *	control cubic|dctcp|mlcc HAS_ECN CLAIM_DELAY_NS
 *	socket JOB SOURCE DESTINATION
 *	burst JOB WAIT_NS BYTES		on each socket, once the last burst has arrived
 *	message HOST HEX		from that host's agent
 *
 * It prints the job and the time at the end of each burst.
 */
#include <deque>
#include <iostream>

#include "control.h"
#include "fabric.h"

using namespace ns3;

namespace
{

using Bytes = std::vector<uint8_t>;

struct Sender {
	Ptr<TcpSocketBase> socket;
	Ptr<Steered> control;
	uint64_t unwritten = 0;

	// As Linux, it wakes the writer once a third of the buffer is free.
	void Write(Ptr<Socket>, uint32_t room)
	{
		uint32_t size = std::min<uint64_t>(unwritten, room);

		if (!size || (size < unwritten && room < Fabric::SOCKET_BUFFER / 3))
			return;
		unwritten -= size;
		socket->Send(Create<Packet>(size), 0);
		if (control)
			control->OnWrite(size);
	}
};

struct Job {
	int number;
	std::deque<Sender> senders;
	std::deque<std::pair<Time, uint64_t>> bursts;
	uint64_t awaited = 0;

	void Compute()
	{
		if (!bursts.empty())
			Simulator::Schedule(bursts.front().first, &Job::Send, this);
	}

	void Send()
	{
		awaited = bursts.front().second * senders.size();
		for (Sender &sender : senders) {
			sender.unwritten = bursts.front().second;
			sender.Write(nullptr, sender.socket->GetTxAvailable());
		}
		bursts.pop_front();
	}

	void Accept(Ptr<Socket> socket, const Address &)
	{
		socket->SetRecvCallback(MakeCallback(&Job::Read, this));
	}

	void Read(Ptr<Socket> socket)
	{
		if (Ptr<Packet> packet = socket->Recv();
		    packet && !(awaited -= packet->GetSize())) {
			std::cout << number << ' ' << Now().GetNanoSeconds() << '\n';
			Compute();
		}
	}
};

Fabric fabric;
std::vector<steered_host *> steered;
std::map<int, Job> jobs;
int64_t claim_delay_ns;

void Deliver(size_t host, const Bytes &message)
{
	if (!steered_host_deliver(steered.at(host), message.data(), message.size(),
				  Now().GetNanoSeconds()))
		NS_FATAL_ERROR("the datapath has refused a message");
}

// A claim has the same number on every board, and a host reads only those that its plan names.
void Relay(void *speaker, const uint8_t *claim, size_t size)
{
	Simulator::Schedule(NanoSeconds(claim_delay_ns), [=, message = Bytes(claim, claim + size)] {
		for (size_t host = 0; host < steered.size(); host++)
			if (host != (size_t)speaker)
				Deliver(host, message);
	});
}

void Connect(Job &job, unsigned source, unsigned destination)
{
	static uint16_t port = 1000;
	auto open = [](unsigned host) {
		return Socket::CreateSocket(fabric.hosts.Get(host), TcpSocketFactory::GetTypeId());
	};
	InetSocketAddress address(fabric.addresses.at(destination), ++port);
	Ptr<Socket> listener = open(destination);
	Sender &sender = job.senders.emplace_back();

	listener->Bind(address);
	listener->Listen();
	listener->SetAcceptCallback(MakeNullCallback<bool, Ptr<Socket>, const Address &>(),
				    MakeCallback(&Job::Accept, &job));
	sender.socket = DynamicCast<TcpSocketBase>(open(source));
	if (!steered.empty()) {
		sender.control = CreateObject<Steered>(steered.at(source), sender.socket);
		sender.socket->SetCongestionControlAlgorithm(sender.control);
	}
	sender.socket->SetSendCallback(MakeCallback(&Sender::Write, &sender));
	Simulator::ScheduleNow([&sender, address] { sender.socket->Connect(address); });
}

void ReadControl()
{
	std::string name;
	bool has_ecn;

	std::cin >> name >> has_ecn >> claim_delay_ns;
	Fabric::SetUpTcp(name == "dctcp", has_ecn);
	fabric.Build();
	while (name == "mlcc" && steered.size() < fabric.size)
		steered.push_back(steered_host_new(Relay, (void *)steered.size()));
}

void ReadMessage()
{
	size_t host;
	std::string hex;
	Bytes message;

	std::cin >> host >> hex;
	for (size_t i = 0; i < hex.size(); i += 2)
		message.push_back(std::stoi(hex.substr(i, 2), nullptr, 16));
	Deliver(host, message);
}

} // namespace

int main()
{
	Time::SetResolution(Time::PS); // an ACK lasts under a nanosecond
	for (std::string word; std::cin >> word;) {
		int64_t job, first, second;

		if (word == "fabric")
			std::cin >> fabric.size >> fabric.rate >> fabric.buffer >> fabric.marking;
		else if (word == "control")
			ReadControl();
		else if (word == "message")
			ReadMessage();
		else if (std::cin >> job >> first >> second; word == "socket")
			Connect(jobs[job], first, second);
		else
			jobs[job].bursts.emplace_back(NanoSeconds(first), second);
	}
	for (auto &[number, job] : jobs) {
		job.number = number;
		Simulator::Schedule(MilliSeconds(1), &Job::Compute, &job); // all have connected
	}
	Simulator::Run();
	std::cout.flush();
	std::_Exit(0);
}
